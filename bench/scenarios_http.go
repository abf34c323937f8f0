package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"

	"github.com/wharf/wharf/bench/load"
)

const greeting = "Hello, World!"

func httpScenarios() []scenario {
	routes := ours("bench/servers/http")
	native, std := routes.as("wharf", "-variant", "wharf"), routes.as("wharf-std", "-variant", "wharf-std")
	nghttpd := server{name: "nghttpd", role: outside, program: "nghttpd",
		args: []string{"--no-tls", "--address", "127.0.0.1", "--htdocs", "{dir}", "{port}"}}
	rpc := list(ours("bench/servers/grpc").as("wharf", "-variant", "wharf"), theirs("grpc").as("net/http").blocking(),
		theirs("grpc").as("grpc-go", "-variant", "grpc-go").blocking())

	var set []scenario
	add := func(name, title, target string, servers []server, l httpLoad) {
		set = append(set, scenario{name: name, title: title, about: l.String(), target: target, servers: servers,
			drive: l.drive, tool: "h2load", judged: []string{cpu, rate}, tls: l.tls})
	}
	for _, size := range []int{10_000, 50_000, 200_000} {
		l := httpLoad{http1: true, conns: 64, streams: 1, path: fmt.Sprint("/bytes/", size), reply: size}
		add(fmt.Sprintf("http/%dkB", size/1000), fmt.Sprintf("HTTP responses of %d kB", size/1000), "", list(native, fasthttp), l)
		add(fmt.Sprintf("http/%dkB-std", size/1000), fmt.Sprintf("HTTP responses of %d kB from an http.Handler", size/1000), "", list(std, netHTTP), l)
	}
	for _, size := range []int{16, 80} {
		add(fmt.Sprintf("http/pieces-%dB", size), fmt.Sprintf("HTTP responses in 600 writes of %d B", size), "", list(native, fasthttp),
			httpLoad{http1: true, conns: 64, streams: 1, path: fmt.Sprint("/pieces/", size), reply: 600 * size})
	}

	for _, c := range []struct {
		conns, streams int
		times          string
	}{{100, 1, "2.5"}, {32, 32, "6"}} {
		l := httpLoad{conns: c.conns, streams: c.streams, path: "/plaintext", reply: len(greeting)}
		name, title := fmt.Sprint("http2/", c.streams), fmt.Sprintf("HTTP/2, %d in flight", c.streams)
		add(name, title, "0.8 of nghttpd", list(wharfHTTP, netHTTP, nghttpd), l)
		set[len(set)-1].rivals = []string{nghttpd.name}
		add(name+"-std", title+", with an http.Handler", c.times+"× net/http", list(std, netHTTP), l)
		l.tls = true
		add(name+"-tls", title+", with an http.Handler and TLS", "", with(list(std, netHTTP), certificate...), l)

		l = httpLoad{conns: c.conns, streams: c.streams, path: "/bench.Echo/Echo", send: grpcMessage(64), grpc: true}
		l.reply = len(l.send)
		add(fmt.Sprint("grpc/", c.streams), fmt.Sprintf("unary gRPC through connect-go, %d in flight", c.streams), "1.5× net/http", rpc, l)
		set[len(set)-1].rivals = []string{"net/http"}
	}
	const megabyte = 1_000_000
	add("http2/20kB", "HTTP/2 responses of 20 kB", "", list(std, netHTTP), httpLoad{conns: 16, streams: 8, path: "/bytes/20000", reply: 20_000})
	add("http2/download", "HTTP/2 responses of 1 MB", "1.5× net/http", list(std, netHTTP),
		httpLoad{conns: 8, streams: 4, path: fmt.Sprint("/bytes/", megabyte), reply: megabyte})
	add("http2/upload", "HTTP/2 uploads of 1 MB", "1.5× net/http", list(std, netHTTP),
		httpLoad{conns: 8, streams: 4, path: "/upload", send: load.Text(megabyte), reply: len(greeting)})
	set = append(set, scenario{name: "http2/upload-go", title: "HTTP/2 uploads of 1 MB from Go's client", target: "1.5× net/http",
		about: "net/http's client, 8 connections × 4 in flight", servers: list(std, netHTTP), drive: goUploads(8, 4, megabyte),
		judged: []string{cpu, rate}})
	return append(set, scenario{name: "http2/idle", title: "idle HTTP/2 connections", about: "10,000 idle connections, after one request each",
		once: true, servers: list(std, netHTTP), drive: idle(10000, http2Greeting()), judged: []string{perConn},
		target: "a tenth of net/http's memory"})
}

// httpLoad is a run of h2load.
type httpLoad struct {
	http1, tls, grpc bool
	conns, streams   int
	path             string
	send             []byte // nil for GET
	reply            int    // bytes of body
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
	scheme, upload := "http://", filepath.Join(t.dir, "upload")
	if l.tls {
		scheme = "https://"
	}
	args := []string{"-c", strconv.Itoa(l.conns), "-m", strconv.Itoa(l.streams), scheme + t.target.Addr + l.path}
	if l.http1 {
		args = append(args, "--h1")
	}
	if l.grpc {
		args = append(args, "-H", "content-type: application/grpc", "-H", "te: trailers", "-H", "accept-encoding: identity")
	}
	if l.send != nil {
		args = append(args, "-d", upload)
	}
	// nghttpd serves files.
	for path, content := range map[string][]byte{upload: l.send, filepath.Join(t.dir, "plaintext"): []byte(greeting)} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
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

// goUploads uses net/http's client, which sends frames as large as the server allows. Those of h2load are 16 KiB.
func goUploads(conns, streams, size int) driver {
	return func(t *trial) error {
		body, seconds := load.Text(size), max(t.duration.Seconds(), 1)
		return t.metered(func() (float64, error) {
			var done atomic.Int64
			var uploads errgroup.Group
			end := time.Now().Add(time.Duration(seconds * float64(time.Second)))
			for range conns {
				transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
				transport.Protocols.SetUnencryptedHTTP2(true)
				defer transport.CloseIdleConnections()
				for range streams {
					uploads.Go(func() (err error) {
						for ; err == nil && time.Now().Before(end); done.Add(1) {
							err = upload(&http.Client{Transport: transport, Timeout: 30 * time.Second}, t.target.Addr, body)
						}
						return err
					})
				}
			}
			err := uploads.Wait()
			t.sample[rate] = float64(done.Load()) / seconds
			return float64(done.Load()), err
		})
	}
}

func upload(client *http.Client, addr string, body []byte) error {
	res, err := client.Post("http://"+addr+"/upload", "", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if reply, err := io.ReadAll(res.Body); err != nil || string(reply) != greeting {
		return errors.Join(err, fmt.Errorf("%w: %.60q", load.ErrWrongBytes, reply))
	}
	return nil
}

// grpcMessage frames a protobuf whose first field holds size bytes, fewer than 126.
func grpcMessage(size int) []byte {
	return slices.Concat([]byte{0, 0, 0, 0, byte(size + 2), 1<<3 | 2, byte(size)}, load.Text(size))
}

// http2Greeting opens a connection, and makes one request on it.
func http2Greeting() load.Shape {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range [][2]string{{":method", "GET"}, {":scheme", "http"}, {":authority", "localhost"}, {":path", "/plaintext"}, {"user-agent", "bench"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]}) // a Buffer cannot fail
	}
	out := bytes.NewBufferString(http2.ClientPreface)
	frames := http2.NewFramer(out, nil)
	_ = frames.WriteSettings()
	_ = frames.WriteSettingsAck()
	_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true})
	return load.Shape{Hello: load.Greeting{Send: out.String(), Suffix: greeting}}
}
