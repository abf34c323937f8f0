package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

const quietly = "CONNECT {\"verbose\": false}\r\n"

func start(t *testing.T) (*endpointtest.Server, *subjects) {
	all := new(subjects)
	return endpointtest.Start(t, protocol(all, 1<<20, time.Hour)), all
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

// join returns once the broker has handled ops.
func join(t *testing.T, server *endpointtest.Server, ops string) net.Conn {
	t.Helper()
	conn := server.Dial(t)
	fmt.Fprint(conn, quietly, ops, "PING\r\n")
	expect(t, conn, string(info)+"\r\nPONG\r\n")
	return conn
}

// finish sends ops, closes its side, and returns all that the broker says.
func finish(t *testing.T, conn net.Conn, ops string) string {
	t.Helper()
	fmt.Fprint(conn, ops)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	output, err := io.ReadAll(conn)
	require.NoError(t, err)
	return strings.TrimPrefix(string(output), string(info)+"\r\n")
}

func TestOperations(t *testing.T) {
	const pub, msg = "PUB a 1\r\nx\r\n", "MSG a 1 1\r\nx\r\n"
	for name, tc := range map[string]struct{ input, want string }{
		"as typed":         {"\uFEFF\n sub\ta  1 \n\nPub a 2\nhi\nping\n", "+OK\r\nMSG a 1 2\r\nhi\r\n+OK\r\nPONG\r\n"},
		"each is answered": {pub + pub + "PONG\r\n", "+OK\r\n+OK\r\n"},
		"a run of all sorts": {quietly + "SUB a 1\r\nSUB a 22\r\nPUB a 0\r\n\r\nPUB a r 4\r\n\r\n\r\n\r\nPUB ab 1\r\nx\r\n",
			"MSG a 1 0\r\n\r\nMSG a 1 r 4\r\n\r\n\r\n\r\nMSG a 22 0\r\n\r\nMSG a 22 r 4\r\n\r\n\r\n\r\n"},
		"unsub":                {quietly + "SUB a 1\r\nSUB a 1\r\n" + pub + "UNSUB 1\r\nUNSUB 1\r\nUNSUB 9 1\r\n" + pub, msg},
		"unsub after three":    {quietly + "SUB a 1\r\n" + pub + "UNSUB 1 3\r\n" + strings.Repeat(pub, 5), msg + msg + msg},
		"unsub after enough":   {quietly + "SUB a 1\r\n" + pub + "UNSUB 1 1\r\n" + pub + "SUB a 1\r\n" + pub, msg + msg},
		"no echo":              {`CONNECT {"verbose":false,"echo":false}` + "\r\nSUB a 1\r\nSUB a q 2\r\n" + pub, ""},
		"unsub after billions": {quietly + "SUB a 1\r\nUNSUB 1 5000000000\r\n" + pub, msg},
		"odd subjects, unless pedantic": {
			`CONNECT {"verbose":false,"pedantic":false}` + "\r\nSUB a.* 1\r\nPUB a.* 0\r\n\r\nPUB a.b. 0\r\n\r\nPUB a.\u00a0 0\r\n\r\n",
			"MSG a.* 1 0\r\n\r\nMSG a.\u00a0 1 0\r\n\r\n"},
		"bad subjects": {"SUB a..b 1\r\nSUB >.a 1\r\nPUB a.* 0\r\n\r\nPUB a. 0\r\n\r\nPING\r\n",
			strings.Repeat("-ERR 'Invalid Subject'\r\n", 2) + strings.Repeat("-ERR 'Invalid Publish Subject'\r\n", 2) + "PONG\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			server, _ := start(t)
			assert.Equal(t, tc.want, finish(t, server.Dial(t), tc.input))
		})
	}
}

func TestBadInputIsNamedAndLosesNothingBeforeIt(t *testing.T) {
	server, _ := start(t)
	for input, want := range map[string]string{
		"HPUB a 1 1\r\n":               `no operation "HPUB"`,
		"SUB a\r\n":                    `no operation "SUB" with 1 arguments`,
		"SUB a 2\rPING\n":              `'\r' in a line`,
		"UNSUB 1 -1\r\n":               "not a number",
		"CONNECT {\r\n":                "CONNECT: unexpected end",
		"PUB a\r\n":                    "PUB needs",
		"PUB a b c 1\r\n":              "PUB needs",
		"PUB a 1048577\r\n":            "limit 1048576",
		"PUB a 1\r\nxy\r\n":            "no line end after a payload of 1 bytes",
		"PUB a 1\r\nx":                 "no line end after a payload",
		"UNSUB 1":                      "no line end",
		"PUB a 9\r\nx":                 "ended inside a frame",
		strings.Repeat("x", 2*maxLine): "limit 4096",
	} {
		got := finish(t, server.Dial(t), quietly+"SUB a 1\r\nPUB a 1\r\nx\r\n"+input)
		assert.Regexp(t, `^MSG a 1 1\r\nx\r\n-ERR 'Protocol Error: [^\r\n]*'\r\n$`, got)
		assert.Contains(t, got, want)
	}
}

func TestWildcards(t *testing.T) {
	patterns := strings.Fields("a a.b a.* a.> *.b *.* > a.*.c a.b* *")
	var all subjects
	for _, pattern := range patterns {
		all.add(&subscription{pattern: pattern})
	}
	for subject, want := range map[string]string{
		"a": "a > *", "a.b": "a.b a.* a.> *.b *.* >", "a.x.c": "a.> > a.*.c", "x.b.c": ">", "a.b*": "a.b* a.* a.> *.* >",
		"a.*": "a.* a.> *.* >", "a.>": "a.* a.> *.* >", "*": "> *", "a.": "", ".b": "", "a..c": "",
	} {
		var found audience
		all.find([]byte(subject), &found)
		var got []string
		for _, sub := range found.all {
			got = append(got, sub.pattern)
		}
		assert.ElementsMatch(t, strings.Fields(want), got, subject)
	}
}

func TestEachQueueGroupGetsEachMessageOnce(t *testing.T) {
	server, _ := start(t)
	conns := []net.Conn{join(t, server, "SUB job q 1\r\n"), join(t, server, "SUB * q 1\r\n"), join(t, server, "SUB job q 1\r\nUNSUB 1 2\r\n"),
		join(t, server, "SUB job other 1\r\n")}
	join(t, server, strings.Repeat("PUB job 0\r\n\r\n", 300))
	var got []int
	for _, conn := range conns {
		got = append(got, strings.Count(finish(t, conn, ""), "MSG"))
	}
	assert.Equal(t, []int{298, 2, 300}, []int{got[0] + got[1], got[2], got[3]})
	assert.Greater(t, min(got[0], got[1]), 50)
}

func TestSubscriptionsEndWithTheirConnectionOrTheirLimit(t *testing.T) {
	server, all := start(t)
	finish(t, join(t, server, "SUB a.b.c 1\r\nSUB a.b 2\r\nSUB a.b q 3\r\nSUB a.b 4\r\nUNSUB 2\r\n"), "")
	join(t, server, "SUB inbox.1 1\r\nUNSUB 1 1\r\n")
	join(t, server, "PUB inbox.1 0\r\n\r\n")
	assert.Eventually(t, func() bool {
		all.mu.RLock()
		defer all.mu.RUnlock()
		return len(all.root.children) == 0
	}, 10*time.Second, time.Millisecond)
}

func TestSlowSubscriberIsDroppedAndDelaysNobody(t *testing.T) {
	server, _ := start(t)
	slow, healthy, publisher := join(t, server, "SUB a 1\r\n"), join(t, server, "SUB a 1\r\n"), join(t, server, "")
	payload := strings.Repeat("x", 100_000)
	msg := "MSG a 1 100000\r\n" + payload + "\r\n"
	for range 300 { // more than the kernel's buffers hold
		fmt.Fprint(publisher, "PUB a 100000\r\n", payload, "\r\n")
		expect(t, healthy, msg)
	}
	got, err := io.ReadAll(slow)
	require.NoError(t, err)
	assert.Empty(t, strings.ReplaceAll(string(got), msg, ""), "whole messages, and no -ERR")
}

func TestSilentClientIsPingedAndThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := endpointtest.Start(t, protocol(new(subjects), 1<<20, 20*time.Millisecond)).Dial(t)
		expect(t, conn, string(info)+"\r\nPING\r\nPING\r\n-ERR 'Stale Connection'\r\n")
	})
}

func TestClientThatStallsInsideAMessageIsToldWhatMakesItReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := start(t)
		conn := join(t, server, "")
		fmt.Fprint(conn, "PUB a 9\r\nhalf")
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, "-ERR 'Stale Connection'\r\n", string(got))
	})
}

func TestShutdownDeliversWhatHadBeenPublished(t *testing.T) {
	server, _ := start(t)
	subscriber, publisher := join(t, server, "SUB a 1\r\n"), join(t, server, "")
	fmt.Fprint(publisher, strings.Repeat("PUB a 1\r\nx\r\n", 1000))
	require.NoError(t, server.Reactor.Shutdown(t.Context()))
	expect(t, subscriber, strings.Repeat("MSG a 1 1\r\nx\r\n", 1000))
}

// oneAtATime shows the verifier a run's first operation alone, since runs depend on the splits.
type oneAtATime struct{ opCodec }

func (d *oneAtATime) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	msg, n, err := d.opCodec.Decode(buf, scanned, eof)
	if msg == nil {
		return nil, n, err
	}
	first := d.ops[0]
	if len(d.ops) > 1 {
		n = int(d.ops[1].words[0].start - first.words[0].start)
	}
	var words []string
	for _, word := range first.words[:min(first.count, maxWords)] {
		words = append(words, string(word.of(msg)))
	}
	return fmt.Appendf(nil, "%s:%s", strings.Join(words, ","), first.payload.of(msg)), n, nil
}

func newOneAtATime() endpoint.Codec { return new(oneAtATime) }

func TestCodecInEverySplit(t *testing.T) {
	endpointtest.VerifyCodec(t, newOneAtATime,
		endpointtest.Case{Input: "connect { \"a\": 1 }\nPUB a 2\r\n\r\n\r\nPUB a r 0\n\n\nPING\r\nPUB a 1\nx\n",
			Want: []string{`connect,{ "a": 1 }:`, "PUB,a,2:\r\n", "PUB,a,r,0:", "PING:", "PUB,a,1:x"}},
		endpointtest.Case{Input: "PUB a 2\r\nx", Err: endpoint.ErrTruncated},
		endpointtest.Case{Input: "PUB a 0\n\nPUB a 999999999\r\n", Want: []string{"PUB,a,0:"}, Err: codec.ErrTooLarge},
	)
}

func FuzzOperations(f *testing.F) {
	f.Add("SUB a.* q 1\r\nPUB a.b r 2\r\nhi\r\nPUB a.b 0\n\n")
	f.Fuzz(func(t *testing.T, input string) {
		_, _ = endpointtest.Decode(t, newOneAtATime, input[:min(len(input), 200)]) // any verdict will do, if every split agrees
	})
}
