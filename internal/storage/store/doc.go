// Package store defines what Yarder asks of an object store: the Bucket interface, and the classes of its errors.
// The sub-packages s3, gcs, azure and dir implement it.
//
// Its invariant is that each method of a Bucket makes one attempt, and describes its failure with an *Error that claims
// no more than is known. Retries belong to package retry, and restarts of uploads to package upload. Both act on the
// error alone, so that they need no knowledge of any one store.
//
// # Adding a store
//
// Implement Bucket in a new sub-package. Package dir is an example without a network, and azure the shortest with an SDK.
//
//   - Turn the SDK's own retries off.
//   - Give every failure a Class. NotFound is for a missing object, never for a missing bucket. UploadGone is for every
//     sign that a multipart upload cannot be finished under its id.
//   - Set Error.Unsettled when no final answer came, because the store may still carry the request out.
//   - Refuse a Body whose bytes do not match its CRC32C, with the class Corrupt. Have the server check it where it can.
//   - Report moving bytes through Outgoing and Incoming, or a long request is cut off as idle.
//   - Return ranges through NewObject, so that a reply which breaks off is an error and not a short object.
//   - Keep the token of CreateUpload in the object's metadata if the store has any, and return it from Head.
//   - Return from DeleteMany only the keys that the store's reply names as gone. A store without a batch delete has a
//     MaxDeleteMany of 1, as package gcs does.
//   - Keep secrets out of errors and out of Name.
//
// For a store that speaks HTTP, package web does much of this: its Transport reports bytes, Reply checks ranges, and
// Refused and Unanswered classify failures. Package credential renews credentials. The optional interfaces in
// inspect.go let the operator's tools look at the bucket's settings.
//
// Register the store in package location, which turns a URL into a Bucket: add a field to Location, the URL's scheme
// to optionsByScheme, and a case each to parseBucket, Location.Network and Location.Whole. The plugin is configured by
// Kafka properties and not by a URL, so to offer the store there, also read its settings in package tier/settings.
//
// Test it by calling storetest.Contract with a function that opens an empty bucket. dir/dir_test.go does so in three
// lines. A store that needs a server runs the contract under test/stores (S3) or test/clouds (the others).
package store
