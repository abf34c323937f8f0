package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
)

// person is a client of either kind.
type person struct {
	t    *testing.T
	conn net.Conn
	in   *bufio.Reader
	web  bool
}

func (p person) types(text string) person {
	p.t.Helper()
	raw := []byte(text)
	if p.web {
		raw = ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(raw)))
	}
	_, err := p.conn.Write(raw)
	require.NoError(p.t, err)
	return p
}

func (p person) next() string {
	p.t.Helper()
	if !p.web {
		line, err := p.in.ReadString('\n')
		require.NoError(p.t, err)
		return strings.TrimSuffix(line, "\n")
	}
	h, err := ws.ReadHeader(p.in)
	require.NoError(p.t, err)
	payload := make([]byte, h.Length)
	_, err = io.ReadFull(p.in, payload)
	require.NoError(p.t, err)
	return string(payload)
}

func (p person) sees(lines ...string) person {
	p.t.Helper()
	for _, want := range lines {
		require.Equal(p.t, want, p.next())
	}
	return p
}

func (p person) isDisconnected() {
	p.t.Helper()
	_, err := p.in.ReadByte()
	require.ErrorIs(p.t, err, io.EOF)
	require.NoError(p.t, p.conn.Close())
}

type chat struct {
	t          *testing.T
	lines, web *endpointtest.Server
}

func start(t *testing.T) chat {
	r := newRoom()
	return chat{t, endpointtest.Start(t, terminalProtocol(r)), endpointtest.Start(t, webProtocol(r))}
}

func (c chat) terminal() person {
	conn := c.lines.Dial(c.t)
	return person{t: c.t, conn: conn, in: bufio.NewReader(conn)}.sees(greeting)
}

func (c chat) browser() person {
	conn := c.web.Dial(c.t)
	in, _, err := ws.Dialer{}.Upgrade(conn, &url.URL{Host: c.web.Addr, Path: "/ws"})
	require.NoError(c.t, err)
	if in == nil {
		in = bufio.NewReader(conn)
	}
	return person{t: c.t, conn: conn, in: in, web: true}.sees(greeting)
}

func TestTerminalsAndBrowsersShareTheRoom(t *testing.T) {
	c := start(t)
	ann := c.terminal().types("Ann\n").sees("* Ann has joined (1 here)")
	bob := c.browser().types("Bob").sees("* Bob has joined (2 here)")

	ann.sees("* Bob has joined (2 here)").types("hello\n")
	bob.sees("Ann: hello").types("two\n* lines\nbye\nunheard").sees("Bob: two", "Bob: * lines", "* Bye!", "\x03\xe8")
	require.NoError(t, bob.conn.Close())
	ann.sees("Bob: two", "Bob: * lines", "* Bob has left").types("bye\nunheard\n").sees("* Bye!").isDisconnected()
}

func TestLinesAsPeopleTypeThem(t *testing.T) {
	c := start(t)
	ann := c.terminal().types("Ann\n").sees("* Ann has joined (1 here)")
	for name, typed := range map[string]string{
		"nc":                 "Zoë\nbye now 🚢\nbye\n",
		"telnet":             "Zoë\r\nbye now 🚢\r\nbye\r\n",
		"telnet options":     "\xff\xfb\x1f\xff\xfd\x03Zoë\r\nbye now 🚢\xff\xf1\r\nbye\r\n",
		"CR alone":           "Zoë\rbye now 🚢\rbye\r",
		"telnet's CR NUL":    "Zoë\r\x00bye now 🚢\r\x00bye\r\x00",
		"colours":            "\x1b[1;31mZoë\x1b(B\x1b[m\n\x1b]8;;http://a\x1b\\bye\x1b]8;;\a now\x1bOA \x1b[38:5:1m🚢\x1b[K\n",
		"backspace":          "\bZoé\bë\nbye noww\x7f 🚢\n",
		"blanks and case":    "\n  Zoë \n\n\tbye\u00a0now 🚢  \n BYE\n",
		"file from Notepad":  "\ufeffZoë\r\nbye now 🚢\r\nBye",
		"no bye, no newline": "Zoë\nbye now 🚢",
	} {
		t.Log(name)
		require.NoError(t, c.terminal().types(typed).conn.(*net.TCPConn).CloseWrite())
		ann.sees("* Zoë has joined (2 here)", "Zoë: bye now 🚢", "* Zoë has left")
	}
}

func TestTypedTextCannotCommandATerminal(t *testing.T) {
	c := start(t)
	ann := c.terminal().types("Ann\n").sees("* Ann has joined (1 here)")
	c.terminal().types("Eve\n\x1b[2Ja\a\rAnn: b\u009b\u202e\x1b\n")
	ann.sees("* Eve has joined (2 here)", "Eve: a", "Eve: Ann: b")
}

func TestCRAloneEndsALineAtOnce(t *testing.T) {
	c := start(t)
	c.terminal().types("Ann\r").sees("* Ann has joined (1 here)")
	c.browser().types("Bob\rhi").sees("* Bob has joined (2 here)", "Bob: hi")
}

func TestTextThatIsNotUTF8IsRefusedWithTheReason(t *testing.T) {
	c := start(t)
	ann := c.terminal().types("Ann\n").sees("* Ann has joined (1 here)")
	bob := c.terminal().types("Bob\n").sees("* Bob has joined (2 here)")
	for _, line := range []string{"caf\xe9 \x805\n", "\xff\xfeh\x00i\x00\n"} { // cp1252 and UTF-16
		assert.Contains(t, bob.types(line).next(), "not UTF-8")
	}
	bob.types("café\n")
	ann.sees("* Bob has joined (2 here)", "Bob: café")
}

func TestNicknamesAreDistinctAndPlain(t *testing.T) {
	c := start(t)
	c.browser().types("Ann").sees("* Ann has joined (1 here)")
	p := c.terminal().types("ANN\n").sees("* ANN is taken. Try another.")
	for _, bad := range []string{"Ann: hi", "* server", "An\u200bn", strings.Repeat("x", maxNick+1)} {
		assert.Contains(t, p.types(bad+"\n").next(), "A nickname is", bad)
	}
	p.types("Mary-Ann O'Neil\n").sees("* Mary-Ann O'Neil has joined (2 here)")
}

func TestOverlongLineIsExplained(t *testing.T) {
	p := start(t).terminal().types(strings.Repeat("x", maxLine+1) + "\n")
	assert.Contains(t, p.next(), "limit 4096")
	p.isDisconnected()
}

func TestShutdownIsAnnounced(t *testing.T) {
	c := start(t)
	p := c.terminal()
	done := make(chan error)
	go func() { done <- c.lines.Reactor.Shutdown(t.Context()) }()
	p.sees("* The server is shutting down.").isDisconnected()
	require.NoError(t, <-done)
}

func TestServesThePage(t *testing.T) {
	c := start(t)
	for path, want := range map[string]string{"/": "text/html", "/chat.js": "javascript", "/chat.css": "text/css"} {
		response, err := http.Get("http://" + c.web.Addr + path)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode)
		assert.Contains(t, response.Header.Get("Content-Type"), want)
	}
}

func TestBusyPortIsReported(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	busy := start(t).lines.Addr
	assert.ErrorContains(t, run(ctx, busy, ""), "address already in use")
	assert.ErrorContains(t, run(ctx, "127.0.0.1:0", busy), "address already in use")
	assert.NoError(t, run(ctx, "127.0.0.1:0", ""))
}
