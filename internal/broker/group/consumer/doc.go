// Package consumer is the state machine of a consumer group of KIP-848, whose coordinator computes the assignment. It does no
// I/O and reads no clock. Package group saves what has changed before any member is told of it.
//
// A group has an epoch, which rises whenever its members, their subscriptions or their topics change. At the next heartbeat,
// an assignor gives every member its target for that epoch. Each member then moves toward its target by its own heartbeats,
// with no barrier for the whole group (reconcile.go):
//
//  1. It is told to give up the partitions that are no longer its own, and stays at its old epoch until it says that it has.
//  2. It moves to the new epoch, and is given each new partition once the member that had it has let it go.
//
// The invariant is that no partition is ever held by two members, counting those that a member has yet to give up.
//
// Members of the classic protocol may be in the group too, while it changes from one protocol to the other (classic.go).
// The members of a share group are kept in the same way, but share their partitions (share.go).
package consumer
