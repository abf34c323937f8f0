package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/wharf/wharf/bench/load"
)

const greeting = "Hello, World!"

// httpLoad is a run of h2load.
type httpLoad struct {
	http1, grpc    bool
	conns, streams int
	path           string
	send           []byte // nil for GET
	reply          int    // bytes of body
}

func (l httpLoad) String() string {
	about := fmt.Sprintf("h2load, %d connections × %d in flight, %d B back", l.conns, l.streams, l.reply)
	if l.send != nil {
		about += fmt.Sprintf(" for %d B sent", len(l.send))
	}
	return about
}

// drive checks the statuses and the total size of the replies, which is all that h2load can tell.
func (l httpLoad) drive(t *trial) error {
	upload := filepath.Join(t.dir, "upload")
	args := []string{"-c", strconv.Itoa(l.conns), "-m", strconv.Itoa(l.streams), "http://" + t.target.Addr + l.path}
	if l.http1 {
		args = append(args, "--h1")
	}
	if l.grpc {
		args = append(args, "-H", "content-type: application/grpc", "-H", "te: trailers", "-H", "accept-encoding: identity")
	}
	if l.send != nil {
		args = append(args, "-d", upload)
	}
	if err := os.WriteFile(upload, l.send, 0o600); err != nil {
		return err
	}
	if _, err := t.output(nil, "h2load", append(args, "-n", strconv.Itoa(4*l.conns*l.streams))...); err != nil {
		return err
	}
	// Connecting is part of the run, so it must not be too short.
	seconds := max(t.duration.Seconds(), 1)
	return t.metered(func() (float64, error) {
		out, err := t.output(nil, "h2load", append(args, "-D", fmt.Sprintf("%.0fms", seconds*1000))...)
		if err != nil {
			return 0, err
		}
		v, err := numbers(out, `(?s)(\d+) succeeded, (\d+) failed.*\((\d+)\) data`)
		if err != nil {
			return 0, err
		}
		done, reply := v[0], float64(l.reply)
		if extra := v[2] - done*reply; v[1] > 0 || extra < 0 || extra > float64(l.conns*l.streams)*reply {
			return 0, fmt.Errorf("h2load counted %.0f failures, and %.0f bytes in %.0f replies", v[1], v[2], done)
		}
		t.sample[rate] = done / seconds
		return done, nil
	})
}

// grpcMessage frames a protobuf whose first field holds size bytes, fewer than 126.
func grpcMessage(size int) []byte {
	return slices.Concat([]byte{0, 0, 0, 0, byte(size + 2), 1<<3 | 2, byte(size)}, load.Text(size))
}
