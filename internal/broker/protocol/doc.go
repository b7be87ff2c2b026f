// Package protocol serves Kafka clients. It owns their connections, decodes and authorizes their requests, hands the
// work to the partition logs, the group coordinator and the catalog, and encodes the responses.
//
// It keeps two invariants. A connection's requests take effect, and are answered, in the order of their arrival.
// And whatever a client sends, however slowly it reads, it can lose only its own connection.
//
// # Where things are
//
//   - apis.go lists the APIs, and gives the steps for adding one. Each API or close family has a file api_*.go.
//   - server.go accepts connections, conn*.go read from and write to them, and call.go dispatches one request.
//   - listener.go describes a listener, and conn_session.go how long a client stays signed in.
//   - errors.go turns errors into Kafka's error codes, and authorize.go checks ACLs.
//   - memory.go lists the memory budgets, and budget.go implements them.
//   - topic_cache.go and access_cache.go keep the catalog's topics, ACLs and users in memory.
//   - catalog.go and logs.go declare what this package needs of the catalog and of the partition logs.
//
// # The life of a request
//
// Each connection has two goroutines, the reader and the responder, with a queue of calls between them.
//
//  1. The reader receives a request, and reserves memory for it (conn.readRequest).
//  2. The reader decodes it (call.begin), puts it in the queue, and reads ahead without waiting for the response.
//  3. The responder takes calls from the queue one at a time, runs each one's handler, and sends the response
//     (conn.respond). A long poll or a rebalance therefore holds up what is behind it, as it does in Kafka.
//
// Two kinds of request do their work in the reader, at step 2. SASL does, because how the next request is read depends
// on its outcome. Produce does, so that a producer's pipelined requests can share one WAL write and one commit; the
// responder only waits for the append. To keep the order, the reader does not receive the body of a Produce until every
// earlier request of another kind has been answered.
//
// # Memory
//
// A request's bytes are counted against a budget while they arrive, against another while the request is worked on, and
// the response is counted against a third while it is sent. Small requests other than Produce are not counted, so that
// heartbeats go on when memory is full. When a budget runs short because of slow clients, it takes their memory back:
// a consumer's unsent records are dropped and loaded again later, and any other slow client is disconnected.
//
// # Errors
//
// An error that carries a Kafka error code (see package kafkaerr) reaches the client with that code. An error without
// one, such as a timeout of the catalog, means that the outcome is unknown: the change may have been made. It is
// reported with the code that makes that API's clients retry, never as a refusal. A malformed request, or a panic in a
// handler, closes the connection.
package protocol
