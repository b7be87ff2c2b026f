// Package tier is the daemon behind the Kafka plugin. It owns all of the plugin's work on the bucket: the Java class that
// Kafka loads (see plugin/) only passes calls on. Its invariant is that every call gets exactly one final frame before its
// deadline, and that a panic in one call fails that call alone.
//
// # The life of a call
//
//  1. Kafka calls a method of RemoteStorageManager.java: to copy a segment, to fetch its log or an index, or to delete it.
//  2. The plugin (Call.java) opens a new connection to the daemon's Unix socket and sends one request (protocol.go).
//     A copy names the segment's files by their paths, so none of their bytes enter the JVM's heap.
//  3. The daemon serves the connection on a goroutine of its own (call.go). It sets the operation's deadline and does the
//     work (copy.go, fetch.go, delete.go) through package segment. Meanwhile it sends frames: log lines during a copy or a
//     delete, the current phase of a copy, and the length and then the bytes of a read.
//  4. The daemon counts the outcome in its metrics (metrics.go) and sends the final frame, which says "done" or "error".
//  5. The plugin writes the call's closing line to the broker's log, and returns to Kafka or throws. A read returns a
//     stream as soon as the length has arrived, and its call ends with that stream.
//
// The plugin cancels a call by closing its connection. ClosingLines.java explains why the plugin, and not the daemon, writes
// the closing line. Supervisor.java explains how the daemon is replaced, and what then becomes of the calls under way.
// Package stall explains the alarm for partitions for which Kafka has stopped making calls.
//
// # Stopping and crashing
//
// The daemon lives until its standard input closes, which also happens when the JVM is killed. It then cancels every call,
// and waits drainTimeout for them to abort their uploads. What a stop or a crash leaves unfinished in the bucket is recorded
// in the upload journal (journal.go), from which the next daemon cleans it up.
package tier
