package work

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync/atomic"
)

// The services that -service names. In each, a line is written by someone other than the handler
// that read it.
const (
	RPC = "rpc" // a goroutine for each request sends a copy of it back
	Do  = "do"  // one of a few workers does, in turn with the connection's handler
	Mux = "mux" // all clients share one connection to the backend
)

// A Sender is a connection to which any goroutine may send. The caller keeps line.
type Sender interface {
	Send(line []byte) error
}

// A Handler gets a connection's lines, each valid until it returns.
type Handler = func(line []byte) error

// Writers starts the workers of the Do service, and returns their queue.
func Writers() chan<- func() {
	jobs := make(chan func(), 1024)
	for range 4 {
		go func() {
			for job := range jobs {
				job()
			}
		}()
	}
	return jobs
}

// Offload has one of the writers pass a copy of line to send.
func Offload(writers chan<- func(), line []byte, send func([]byte) error) {
	kept := bytes.Clone(line)
	writers <- func() {
		if err := send(kept); err != nil {
			slog.Error("replying", "err", err) // the load generator misses the reply
		}
	}
}

// Router is the state of the Mux service. A request goes to the backend behind a tag that numbers
// its client, and the reply comes back behind the same tag. No client leaves during a run.
type Router struct {
	Backend Sender
	count   atomic.Int32
	clients [1 << 14]atomic.Pointer[Sender]
}

// A tag is two bytes of seven bits each. Their high bits are set, so that neither ends a line.
const tagSize = 2

// Add returns the handler of a new client's requests.
func (r *Router) Add(client Sender) (Handler, error) {
	id := uint16(r.count.Add(1) - 1)
	if int(id) >= len(r.clients) {
		return nil, errors.New("too many clients")
	}
	r.clients[id].Store(&client)
	tagged := binary.BigEndian.AppendUint16(nil, 0x8080|id>>7<<8|id&0x7f)
	return func(line []byte) error {
		tagged = append(tagged[:tagSize], line...)
		return r.Backend.Send(tagged)
	}, nil
}

// Route handles the backend's replies.
func (r *Router) Route(line []byte) error {
	id := int(line[0]&0x7f)<<7 | int(line[1]&0x7f)
	return (*r.clients[id].Load()).Send(line[tagSize:])
}
