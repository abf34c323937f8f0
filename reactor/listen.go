package reactor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/socket"
)

type control = func(network, address string, c syscall.RawConn) error

// listen opens a listener, and returns with it what removes its file, if it has one.
func listen(network, addr string, custom control) (l net.Listener, remove func(), err error) {
	if err := checkStream(network); err != nil {
		return nil, nil, err
	}
	if network == "unix" {
		return listenUnix(net.ListenConfig{Control: custom}, addr)
	}
	cfg := net.ListenConfig{Control: func(network, address string, raw syscall.RawConn) error {
		if epoll.Supported { // Elsewhere package net accepts, and sets the same options.
			if err := socket.Control(raw, socket.FD.Tune); err != nil {
				return err
			}
		}
		if custom == nil {
			return nil
		}
		return custom(network, address, raw)
	}}
	cfg.SetMultipathTCP(false)
	l, err = cfg.Listen(context.Background(), network, addr)
	return l, func() {}, err
}

func checkStream(network string) error {
	switch network {
	case "tcp", "tcp4", "tcp6", "unix":
		return nil
	}
	return fmt.Errorf("reactor: want tcp, tcp4, tcp6 or unix: %w", net.UnknownNetworkError(network))
}

func listenUnix(cfg net.ListenConfig, path string) (net.Listener, func(), error) {
	l, err := cfg.Listen(context.Background(), "unix", path)
	if path == "" || strings.HasPrefix(path, "@") || strings.HasPrefix(path, "\x00") {
		return l, func() {}, err // An abstract name has no file.
	}
	if errors.Is(socket.Named(err), syscall.EADDRINUSE) && isStale(path) && os.Remove(path) == nil {
		l, err = cfg.Listen(context.Background(), "unix", path)
	}
	if err != nil {
		return nil, nil, err
	}
	path, err = filepath.Abs(path)
	ours, statErr := os.Lstat(path)
	if err = errors.Join(err, statErr); err != nil {
		return nil, nil, errors.Join(err, l.Close())
	}
	l.(*net.UnixListener).SetUnlinkOnClose(false)
	return l, func() {
		// Another server may have taken the path. The open socket keeps our inode from being reused.
		if now, err := os.Lstat(path); err == nil && os.SameFile(ours, now) {
			_ = os.Remove(path)
		}
	}, nil
}

// isStale reports whether path is a socket's file whose socket has been closed.
//
// A stream probe cannot tell: it is also refused by a server that has not called listen yet, and
// on macOS and the BSDs by one whose backlog is full. A datagram probe is refused only if no socket
// is there, and gets EPROTOTYPE from a live server, which never notices it.
func isStale(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	network := "unixgram"
	if runtime.GOOS == "windows" {
		network = "unix" // It has no other kind.
	}
	probe, err := net.Dial(network, path)
	if err == nil {
		_ = probe.Close()
	}
	return errors.Is(socket.Named(err), syscall.ECONNREFUSED)
}
