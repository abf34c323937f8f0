package http1

import (
	"context"
	"io"
	"os"
)

// copyBuffer is larger than bufferSize, so that a full one goes to the socket without another copy.
type copyBuffer [2 * bufferSize]byte

// ReadFrom adds all of src to the body. A file behind an [io.LimitedReader], as [io.CopyN] passes it, goes through
// sendfile if the response has a Content-Type and a Content-Length.
func (w *Response) ReadFrom(src io.Reader) (int64, error) {
	if part, ok := asFilePart(src); ok && w.canSendFile() {
		return w.sendFile(part)
	}
	return w.session.srv.copy(w, src)
}

// copy reads into a buffer that is not the Response's: src may use the Response, or wait until it is another request's.
func (srv *server) copy(dst io.Writer, src io.Reader) (total int64, err error) {
	buf, ok := srv.copyBuffers.Get().(*copyBuffer)
	if !ok {
		buf = new(copyBuffer)
	}
	defer srv.copyBuffers.Put(buf)
	for err == nil {
		var n int
		if n, err = src.Read(buf[:]); n > 0 {
			written, writeErr := dst.Write(buf[:n])
			if total += int64(written); writeErr != nil {
				return total, writeErr
			}
		}
	}
	if err == io.EOF {
		return total, nil
	}
	return total, err
}

// A filePart is a stretch of a regular file that is worth a sendfile.
type filePart struct {
	src    *io.LimitedReader
	file   *os.File
	offset int64
}

func asFilePart(src io.Reader) (filePart, bool) {
	limited, ok := src.(*io.LimitedReader)
	if !ok || limited.N <= bufferSize {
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

func (w *Response) canSendFile() bool { return w.length >= 0 && w.hasType }

func (w *Response) sendFile(part filePart) (int64, error) {
	n := part.src.N
	if err := w.admit(n); err != nil {
		return 0, err
	}
	if w.send(nil, false) == nil && !w.silent {
		// The connection reads the file as the client takes it, and the handler may change it once this returns.
		if w.err = w.conn.SendFile(part.file, part.offset, n); w.err == nil {
			w.err = w.conn.Flush(context.Background())
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	part.src.N = 0
	_, err := part.file.Seek(n, io.SeekCurrent)
	return n, err
}
