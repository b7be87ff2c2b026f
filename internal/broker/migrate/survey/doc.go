// Package survey finds out what a migration's source holds, and how much of that Yarder can take over.
// Settings gives the settings that each topic needs here, and Plan lists what would not carry over.
//
// It only reads. No request names a topic in a way that could create it, and none looks for a coordinator,
// since FindCoordinator makes Kafka create __consumer_offsets or __transaction_state.
package survey
