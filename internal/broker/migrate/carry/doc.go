// Package carry copies what a migration's source has beside its records: its ACLs, and the schemas of its registry.
//
// Both are copied again and again while the source is in use. The catalog remembers what was last copied, and only
// what has changed in the source since then is applied. So a change that is made here is not undone, and any broker
// can take the work over. Nothing is written to the source.
package carry
