package http1

import (
	"io"
	"io/fs"
	"os"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

const (
	// A copy's buffer starts small and grows while reads fill it, so that one that mostly waits holds little.
	minCopyBuffer, maxCopyBuffer = 2 * smallBuffer, 128 << 10
	// From sendFileSize on, sendfile costs less than reading and writing.
	sendFileSize = 32 << 10
)

// ReadFrom adds all of src to the body. What it has read is sent before it waits for more, which commits the response,
// unless src is a regular file. A file behind an [io.LimitedReader], as [io.CopyN] passes it, goes through sendfile if
// the response has a Content-Type and a Content-Length, and is in HTTP/1.
func (w *Response) ReadFrom(src io.Reader) (int64, error) {
	if part, ok := asFilePart(src); ok {
		if n, sent, err := w.x.wire.sendFile(part); sent {
			return n, err
		}
	}
	mayWait := !isRegularFile(src)
	return copyPieces(w.x.conn, src, func(piece []byte, more bool) (int, error) {
		if more && mayWait {
			return w.writeNow(piece)
		}
		return w.Write(piece)
	})
}

// writeNow is Write with nothing held back.
func (w *Response) writeNow(p []byte) (int, error) {
	if err := w.admit(int64(len(p))); err != nil {
		return 0, err
	}
	return w.writeThrough(p)
}

// copyPieces gives each piece of src to write, and tells it whether more may follow. It reads into a buffer that is not
// the Response's: src may use the Response, or wait until that is another request's.
func copyPieces(c *endpoint.Conn, src io.Reader, write func(piece []byte, more bool) (int, error)) (total int64, err error) {
	var buf kit.Buffer
	defer buf.Free(c)
	limited, _ := src.(*io.LimitedReader)
	size := minCopyBuffer
	if limited != nil {
		size = int(min(max(limited.N, minCopyBuffer), maxCopyBuffer))
	}
	for err == nil {
		room := scratchRoom(c, &buf, size)
		var n int
		if n, err = src.Read(room); n > 0 {
			written, writeErr := write(room[:n], err == nil && (limited == nil || limited.N > 0))
			total += int64(written)
			if writeErr != nil {
				return total, writeErr
			}
		}
		if n == len(room) {
			size = min(4*size, maxCopyBuffer)
		}
	}
	if err == io.EOF {
		return total, nil
	}
	return total, err
}

// scratchRoom returns room to read into. It has that size if memory can be spared, since a smaller one only costs time.
func scratchRoom(c *endpoint.Conn, b *kit.Buffer, size int) []byte {
	if !b.TryGrow(c, size) {
		b.ForceGrow(c, minCopyBuffer)
	}
	return b.B[:min(size, cap(b.B))]
}

func isRegularFile(src io.Reader) bool {
	if limited, ok := src.(*io.LimitedReader); ok {
		src = limited.R
	}
	file, ok := src.(interface{ Stat() (fs.FileInfo, error) })
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// A filePart is a stretch of a regular file that is worth a sendfile.
type filePart struct {
	src    *io.LimitedReader
	file   *os.File
	offset int64
}

func asFilePart(src io.Reader) (filePart, bool) {
	limited, ok := src.(*io.LimitedReader)
	if !ok || limited.N <= sendFileSize {
		return filePart{}, false
	}
	file, ok := limited.R.(*os.File)
	if !ok {
		return filePart{}, false
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	ok = statErr == nil && seekErr == nil && info.Mode().IsRegular() && info.Size()-offset >= limited.N
	return filePart{limited, file, offset}, ok
}
