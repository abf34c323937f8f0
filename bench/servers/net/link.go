package main

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"runtime"
	"sync"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/bench/servers/work"
)

// link is a connection with a writer goroutine, the usual way to batch the writes of many senders.
// It carries lines, or each line as one binary WebSocket message.
type link struct {
	conn      net.Conn
	webSocket bool
	wake      chan struct{}

	mu       sync.Mutex
	gathered bytes.Buffer
	header   [ws.MaxHeaderSize]byte
}

func newLink(c net.Conn, webSocket bool) *link {
	l := &link{conn: c, webSocket: webSocket, wake: make(chan struct{}, 1)}
	go l.write()
	return l
}

// Send never waits: the load bounds what is in flight.
func (l *link) Send(line []byte) (err error) {
	l.mu.Lock()
	first := l.gathered.Len() == 0
	if l.webSocket {
		err = ws.WriteHeaderBuffer(&l.gathered, ws.Header{Fin: true, OpCode: ws.OpBinary, Length: int64(len(line))}, l.header[:])
		l.gathered.Write(line)
	} else {
		l.gathered.Write(line)
		l.gathered.WriteByte('\n')
	}
	l.mu.Unlock()
	if first {
		l.wake <- struct{}{} // there is room, since the writer took the last wake-up before it emptied the buffer
	}
	return err
}

func (l *link) write() {
	var batch bytes.Buffer
	for range l.wake {
		runtime.Gosched() // lets the senders that are runnable join this write
		l.mu.Lock()
		batch, l.gathered = l.gathered, batch
		l.mu.Unlock()
		if _, err := l.conn.Write(batch.Bytes()); err != nil {
			l.conn.Close()
		}
		batch.Reset()
	}
}

// read handles lines in the reader's own buffer, until the connection or the handler fails.
func (l *link) read(handle work.Handler) {
	defer l.conn.Close()
	r, header := bufio.NewReaderSize(l.conn, 64<<10), make([]byte, ws.MaxHeaderSize)
	for {
		var line []byte
		var err error
		if l.webSocket {
			line, err = nextMessage(r, header)
		} else if line, err = r.ReadSlice('\n'); err == nil {
			line = line[:len(line)-1]
		}
		if err != nil || handle(line) != nil {
			return
		}
	}
}

// nextMessage takes the only frames that the load sends: whole binary messages.
func nextMessage(r *bufio.Reader, header []byte) ([]byte, error) {
	h, err := ws.ReadHeaderBuffer(r, header)
	if err != nil {
		return nil, err
	}
	if !h.Fin || !h.Masked || h.OpCode != ws.OpBinary {
		return nil, errors.New("not a whole, masked, binary message")
	}
	payload, err := r.Peek(int(h.Length))
	if err != nil {
		return nil, err
	}
	ws.Cipher(payload, h.Mask, 0)
	_, err = r.Discard(len(payload))
	return payload, err
}
