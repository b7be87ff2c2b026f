// Package registry is a schema registry with the REST API of Confluent's. It keeps its state in the catalog and none of its own,
// so every broker of a cluster may serve it. Package schema parses and compares the schemas.
//
// The invariants are that one schema gets one id, that an id is never given out twice, and that every version has been
// checked against the versions and settings that its subject had when it was added. catalog/schemas.go explains how.
//
// routes.go lists every route with the right that it needs, and access.go has the rule that maps subjects to Kafka's ACLs.
// Each api_NAME.go has the handlers of one group of routes, and register.go the rules of a registration.
// foreign.go reads what another registry answers, for a migration.
package registry
