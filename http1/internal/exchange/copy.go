package exchange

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

// ReadFrom is for a native handler. What it has read is sent before it waits for more, unless src is a regular file.
func (w *Response) ReadFrom(src io.Reader) (int64, error) {
	owner, owns := w.x.Wire.(Owner)
	if part, ok := AsFilePart(src); ok && owns {
		if n, sent, err := owner.SendFile(part); sent {
			return n, err
		}
	}
	mayWait := !isRegularFile(src)
	return CopyPieces(w.x.Conn, src, func(piece []byte, more bool) (int, error) {
		if more && mayWait {
			return w.WriteNow(piece)
		}
		return w.Write(piece)
	})
}

// WriteNow is Write with nothing held back.
func (w *Response) WriteNow(p []byte) (int, error) {
	if err := w.Admit(int64(len(p))); err != nil {
		return 0, err
	}
	return w.writeThrough(p)
}

// CopyPieces gives each piece of src to write, and tells it whether more may follow. It reads into a buffer that is not
// the Response's: src may use the Response, or wait until that is another request's.
func CopyPieces(c *endpoint.Conn, src io.Reader, write func(piece []byte, more bool) (int, error)) (total int64, err error) {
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

// A FilePart is a stretch of a regular file that is worth a sendfile.
type FilePart struct {
	Source *io.LimitedReader
	File   *os.File
	Offset int64
}

// AsFilePart recognises what io.CopyN makes of a file.
func AsFilePart(src io.Reader) (FilePart, bool) {
	limited, ok := src.(*io.LimitedReader)
	if !ok || limited.N <= sendFileSize {
		return FilePart{}, false
	}
	file, ok := limited.R.(*os.File)
	if !ok {
		return FilePart{}, false
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	ok = statErr == nil && seekErr == nil && info.Mode().IsRegular() && info.Size()-offset >= limited.N
	return FilePart{limited, file, offset}, ok
}
