// Package upload writes and deletes the objects of one bucket, and removes what its failed requests leave there.
//
// Its invariant is that a call keeps everything it needs to start over until the store has the whole object.
// No state in the store is needed to finish a write, so no fault that passes is final while the call has time left.
//
// Three mechanisms follow from that. Each is explained at the top of its file:
//
//   - restart.go: why a multipart upload that the store has forgotten does no harm.
//   - complete.go: how a CompleteMultipartUpload with an unclear outcome is settled.
//   - journal.go: how aborts and deletes that could not be done at once are finished later, even after a crash.
//
// A write passes through these layers:
//
//	Engine.Upload   one call, which makes attempts until one succeeds (restart.go)
//	attempt         one pass over the Source: a single PUT, or one multipart upload id (attempt.go)
//	piece           the bytes of one part, cut from the Source (source.go, chunks.go, piece.go)
//	retry.Retrier   repeats one request; each repetition is called a try here
//	store.Bucket    sends it once
//
// The buffers of all uploads share one memory budget (budget.go), and Engine.InFlight reports their progress (progress.go).
package upload
