package kit

import "github.com/wharf/wharf/endpoint"

// Broadcast is for a protocol whose members need different bytes, such as a message that only some
// take compressed. bytesFor is given each member's codec, and returns what to write, past any codec,
// or nothing to skip the member. Members that get the same slice share one copy, so no slice may
// change until Broadcast returns. backlog is how much output the protocol holds back for the member.
// If that is over the Group's Limit, the member is dropped as slow.
//
// bytesFor runs under the member's lock, so no other write comes between the call and its bytes.
// It must be quick, and must not call the Conn or the Group. If the member has Middleware, it is
// called once more when that has seen the bytes, and may then still skip the member.
//
// The error is a Middleware's.
func Broadcast(g *endpoint.Group, bytesFor func(member endpoint.Codec) (p []byte, backlog int)) error {
	return endpoint.Core().Broadcast(g, bytesFor)
}

// LeaveGroups takes c out of every Group, for a protocol whose closing begins before the connection's.
func LeaveGroups(c *endpoint.Conn) { endpoint.Core().LeaveGroups(c) }
