// Package cluster tells a broker which brokers share its catalog, and which of them leads a partition or coordinates a group.
//
// Brokers never talk to each other, and may disagree for a moment on who is alive. That only decides where clients are
// sent and who does which job. No record depends on it, since the catalog makes it safe for any broker to do anything.
//
// # Heartbeats and membership
//
// Several times a second, each broker sends a heartbeat: one transaction that stamps the broker's row in the catalog
// with the database's time, and reads every broker's row. Another broker counts as alive unless it has left, has been
// silent for SessionTimeout, or the connection of its last heartbeat has closed. The last rule finds a killed process
// at the next heartbeat; the timeout finds one that is frozen or cut off.
//
// The brokers that are alive make up the Metadata. Leaders and coordinators are computed from it by rendezvous hashing,
// so nothing is elected or stored, and brokers that see the same list give the same answers.
// A client is told only of the brokers that have its listener. See listeners.go.
//
// # When this broker is the one that was gone
//
// A broker whose heartbeats have not got through for SessionTimeout coordinates nothing, since the others may have
// taken over its groups. When a heartbeat gets through after such a gap, or on a new connection, the broker
//
//   - begins a new term, which tells a group's coordinator that what it has in memory may be out of date;
//   - drops no broker from the Metadata for one SessionTimeout. If it was the database that was down, then every broker
//     looks dead until its next heartbeat, and dropping them would move every partition and group for nothing.
//
// A process that was frozen also still holds requests that their clients have since sent elsewhere. See pause.go.
package cluster
