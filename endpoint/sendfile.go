package endpoint

import (
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

var errFileShrank = fmt.Errorf("endpoint: SendFile: the file has shrunk: %w", io.ErrUnexpectedEOF)

// SendFile writes n bytes of f from offset, in order with other writes, and waits
// as Write does. It keeps a descriptor of its own, so the caller may close f at
// once. The bytes count as pending output, and are read as the peer takes them: if
// the file shrinks meanwhile, the connection is aborted.
func (c *Conn) SendFile(f *os.File, offset, n int64) error {
	info, err := f.Stat()
	switch {
	case err != nil:
		return fmt.Errorf("endpoint: SendFile: %w", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("endpoint: SendFile: %q is not a regular file", f.Name())
	case offset < 0 || n < 0 || n > info.Size()-offset:
		return fmt.Errorf("endpoint: SendFile: %d bytes from offset %d are not within the %d of %q: %w",
			n, offset, info.Size(), f.Name(), io.ErrUnexpectedEOF)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.awaitRoom(true); err != nil || n == 0 {
		return err
	}
	fd, err := socket.Dup(f)
	if err != nil {
		return fmt.Errorf("endpoint: SendFile: %w", err)
	}
	c.queue().AppendFile(&buffer.File{FD: fd, Offset: offset, Size: n})
	c.flushFiles() // Gathered ranges would each hold a descriptor.
	if !c.writable() {
		return c.outputError() // A Close that came meanwhile delivers the file.
	}
	return c.wrote()
}

func (c *Conn) hasFiles() bool { return c.out.HasFile() || c.tls() != nil && c.x.tls.wire.HasFile() }

// flushFilesLater uses a goroutine, since the loop must not wait for a disk.
func (c *Conn) flushFilesLater() {
	if c.flags.has(filesDue) {
		return
	}
	c.flags |= filesDue
	go func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flags &^= filesDue
		c.flushFiles()
	}()
}

// flushFiles is flush for a caller that may wait for a disk, and lose the lock meanwhile.
func (c *Conn) flushFiles() {
	if c.canTransmit() {
		c.transmit()
		c.catchUp()
	}
	c.outputChanged()
}

// catchUp deals with what had to wait for onDisk: the socket's failure or end, and OnClose.
func (c *Conn) catchUp() {
	if c.x != nil && c.x.failure != 0 {
		c.socketFailed("connection", c.x.failure)
	}
	if c.fd < 0 || c.signals.Load()&readToEnd != 0 && !c.flags.has(socketEOF) {
		c.signals.Or(readable)
		c.notify()
		c.rouse()
	}
}

// onDisk runs read without the lock, which the loop may need. Nobody else transmits
// meanwhile, and both descriptors stay open, but the output may be dropped.
func (c *Conn) onDisk(file *buffer.File, read func(fd socket.FD)) {
	fd := c.fd
	c.flags |= atDisk
	file.Hold()
	c.mu.Unlock()
	read(fd)
	c.mu.Lock()
	file.Release()
	if c.flags &^= atDisk; c.fd < 0 {
		c.closeSocket(fd)
	}
}

func (c *Conn) sendRange(file *buffer.File) (n int, err syscall.Errno) {
	c.onDisk(file, func(fd socket.FD) { n, err = fd.SendFile(file.FD, file.Offset, int(min(file.Size, flushBudget))) })
	if n == 0 && err == 0 {
		c.abort(ReasonAborted, errFileShrank)
	}
	return n, err
}

// readRange fills b from the front of file.
func (c *Conn) readRange(file *buffer.File, b *buffer.Buffer) error {
	var (
		n   int
		err syscall.Errno
	)
	c.onDisk(file, func(socket.FD) { n, err = file.FD.ReadAt(b.Spare()[:min(file.Size, int64(cap(b.B)))], file.Offset) })
	if err != 0 {
		return os.NewSyscallError("pread", err)
	} else if n == 0 {
		return errFileShrank
	}
	b.Extend(n)
	return nil
}
