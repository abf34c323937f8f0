package endpoint

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// SendFile writes n bytes of f from offset, in order with other writes, and waits as Write
// does. The caller may close f at once: the file stays open until the range has been sent.
// The bytes count as pending output, and are read as the peer takes them, so a change to the
// file meanwhile may show. If a read finds that it has shrunk, the connection is aborted.
// No descriptor is duplicated, so the process keeps its POSIX locks on the file.
func (c *Conn) SendFile(f *os.File, offset, n int64) error {
	info, err := f.Stat()
	switch {
	case err != nil:
		return fileError(err)
	case !info.Mode().IsRegular():
		return fileError(fmt.Errorf("%q is not a regular file", f.Name()))
	case offset < 0 || n < 0 || n > info.Size()-offset:
		return fileError(fmt.Errorf("%d bytes from offset %d are not within the %d of %q: %w",
			n, offset, info.Size(), f.Name(), io.ErrUnexpectedEOF))
	case n < largeWrite:
		return c.copyFile(f, offset, int(n))
	}
	if closed := transport.HoldFile(f, func(file *transport.File) { err = c.sendRange(f, file, offset, n) }); closed != nil {
		return fileError(closed)
	}
	return err
}

func fileError(err error) error { return fmt.Errorf("endpoint: SendFile: %w", err) }

// copyFile makes an ordinary write of a small range, which then keeps no file open.
func (c *Conn) copyFile(f *os.File, offset int64, n int) error {
	b := c.buffers().Get(n)
	defer c.buffers().Put(b)
	if read, err := f.ReadAt(b.B[:n], offset); read < n {
		return fileError(err)
	}
	return c.write(inner, nil, [][]byte{b.B[:n]})
}

// sendRange queues a range and sends what the socket takes at once. A worker sends the rest. No
// loop ever touches the file: reading it, and even its last close, may wait for a disk.
func (c *Conn) sendRange(f *os.File, file *transport.File, offset, n int64) error {
	queued := &buffer.File{Offset: offset, Size: n}
	if err := c.queueRange(queued); err != nil {
		return err
	}
	for sent := 0; sent < flushBudget; {
		size, more := c.sendFilePart(file, queued, false)
		sent += size
		if !more {
			break
		}
	}

	c.mu.Lock()
	gone := queued.Gone
	c.mu.Unlock()
	if !gone {
		held := make(chan struct{})
		c.engine().Go(c.loop().set.Index(), engine.JobFunc(func() { c.sendRest(f, queued, held) }))
		<-held
	}

	c.mu.Lock()
	defer c.unlock()
	if c.state.Output.Has(state.Full) && c.calledByCallback() {
		c.countOwnReply(ownAllowance)
	}
	if queued.Dropped {
		return c.closedError()
	}
	return nil
}

func (c *Conn) queueRange(queued *buffer.File) error {
	c.mu.Lock()
	defer c.unlock()
	c.lead.add(1)
	if !c.state.HasRoom() {
		if _, err := c.awaitRoom(0, largeWrite); err != nil {
			return err
		}
	}
	c.tail().AppendFile(queued)
	if c.state.Output.Has(state.Reserved) {
		c.out.replies.Wrote(queued.Size)
	}
	c.flush()
	return nil
}

// sendRest takes its own hold on f, and closes held when the caller of SendFile may let go.
func (c *Conn) sendRest(f *os.File, queued *buffer.File, held chan<- struct{}) {
	err := transport.HoldFile(f, func(file *transport.File) {
		close(held)
		for more := true; more; {
			_, more = c.sendFilePart(file, queued, true)
		}
	})
	if err != nil {
		c.Abort(fileError(err))
		close(held)
	}
}

func (c *Conn) mayReadFile(f *buffer.File) bool {
	return !f.Gone && c.out.queue.FrontFile() == f && c.state.CanSend()
}

// sendFilePart sends or loads the first part of a range, if that is next to leave. The file is
// read without the lock, which a chore may need. It returns the part's size, and whether to go on.
func (c *Conn) sendFilePart(file *transport.File, queued *buffer.File, wait bool) (size int, more bool) {
	c.mu.Lock()
	if wait && !queued.Gone && !c.mayReadFile(queued) {
		c.wait(context.Background(), forWharf, c.newWaiter(func(*Conn, *waiter) bool { return queued.Gone || c.mayReadFile(queued) }))
	}
	if !c.mayReadFile(queued) {
		c.unlock()
		return 0, false
	}
	send := c.transport.FileSender(c.buffers(), file, queued.Offset, min(queued.Size, int64(c.allowed(outbound, math.MaxInt))))
	c.markReadingFile(true)
	c.unlock()

	part := send()

	c.mu.Lock()
	defer c.unlock()
	c.markReadingFile(false)
	size = part.Wire + part.Copy.Len()
	switch {
	case queued.Gone:
		c.buffers().Put(part.Copy)
	case part.ReadErr != nil:
		c.abort(ReasonAborted, fileError(fmt.Errorf("reading at offset %d: %w", queued.Offset, part.ReadErr)))
	case part.Copy != nil:
		c.out.queue.Load(part.Copy)
	default:
		c.out.queue.Discard(int64(part.Wire))
		c.noteSent(part.Sent)
	}
	c.flush()
	return size, !queued.Gone
}
