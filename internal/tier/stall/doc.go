// Package stall raises the alarm for partitions that have stopped tiering. It only reports: it never changes Kafka or the
// bucket, and it calls a partition stalled only if Kafka's own configs confirm that the partition should be tiering.
//
// # How the alarm works
//
// Some stalls begin inside Kafka, as when an Error has ended a partition's copy task. No call reaches the plugin then, so
// there is no failure to count. The Detector therefore compares the closed segments on the broker's disk with the bucket.
//
// At each Interval the plugin (StallReporter.java) sends the partitions that the broker leads, and the Detector:
//
//  1. Decides which topics Kafka tiers: those that it has seen a copy of (knowntopics.go), and those for which Kafka's
//     metrics or configs say so (discover.go).
//  2. Lists each partition's closed segments below the last stable offset (disk.go).
//  3. Notes since when each segment that is not in the bucket has waited (partition.go). It learns what is in the bucket
//     from this broker's copies, and by asking the bucket, since an earlier leader may have tiered the segments.
//  4. Gives the partition a State, and logs a change. The partition is Behind once a segment has waited for longer than the
//     threshold. That may be on purpose, so the Detector asks the plugin for the topic's configs. The partition is Stalled if
//     they say that its segments are to be copied at once, and nothing has been tiered for the threshold either.
//
// Only the known topics survive a restart of the daemon. The waiting times start again, which delays an alarm by up to
// the threshold.
package stall
