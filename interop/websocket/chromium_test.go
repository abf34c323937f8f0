package websocket

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"testing"
	"time"

	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/websocket"
)

// tab is a page of a headless Chromium, driven over the DevTools protocol.
type tab struct {
	t       *testing.T
	conn    *gorilla.Conn
	session string
	lastID  int
}

type params map[string]any

// result has the fields that we read, of all commands together.
type result struct {
	TargetID, SessionID, ErrorText string
	Result                         struct{ Value json.RawMessage }
}

func openTab(t *testing.T, url string) *tab {
	devTools := harness.Chromium(t, "about:blank").Await(t, `DevTools listening on (\S+)\s`)[1]
	b := &tab{t: t, conn: dialGorilla(t, gorilla.Dialer{}, devTools)}
	target := b.call("Target.createTarget", params{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", params{"targetId": target, "flatten": true}).SessionID
	require.Empty(t, b.call("Page.navigate", params{"url": url}).ErrorText)
	return b
}

func (b *tab) call(method string, p params) result {
	b.t.Helper()
	b.lastID++
	request := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	require.NoError(b.t, b.conn.WriteJSON(request))
	for {
		var reply struct {
			ID     int
			Result result
			Error  json.RawMessage
		}
		require.NoError(b.t, b.conn.ReadJSON(&reply))
		if reply.ID == b.lastID { // else an event
			require.Empty(b.t, string(reply.Error), method)
			return reply.Result
		}
	}
}

// eval returns the value of a JavaScript expression, or of its promise, as JSON.
func (b *tab) eval(expression string) string {
	b.t.Helper()
	return string(b.call("Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true}).Result.Value)
}

// shows waits until the last line of the log is this text.
func (b *tab) shows(text string) {
	b.t.Helper()
	var last string
	for end := time.Now().Add(patience / 2); last != text && time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		require.NoError(b.t, json.Unmarshal([]byte(b.eval(`document.querySelector("#log > :last-child")?.textContent ?? ""`)), &last))
	}
	require.Equal(b.t, text, last)
}

// types enters a line where the focus is, and presses Enter.
func (b *tab) types(text string) {
	b.t.Helper()
	b.call("Input.insertText", params{"text": text})
	b.call("Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13})
}

func TestChatPageInChromium(t *testing.T) {
	server := harness.Example(t, "chat")
	page := openTab(t, server.Await(t, `url=(\S+)\s`)[1])
	const greeting = "* Welcome! Type a nickname to join, and bye to leave."
	page.shows(greeting)
	page.types("Zoë")
	page.shows("* Zoë has joined (1 here)")

	terminal, err := net.Dial("tcp", server.Addr)
	require.NoError(t, err)
	defer terminal.Close()
	require.NoError(t, terminal.SetDeadline(time.Now().Add(patience)))
	const markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script> &amp; <b>`
	fmt.Fprintf(terminal, "Ann\r\n%s\r\n", markup)
	page.shows("Ann: " + markup)
	assert.Equal(t, "0", page.eval(`document.querySelectorAll("#log p *").length`))
	assert.Equal(t, `"wharf chat"`, page.eval("document.title"))

	page.types("ahoy \x1b[2J🚢")
	page.shows("Zoë: ahoy 🚢")
	lines := bufio.NewScanner(terminal)
	for _, want := range []string{greeting, "* Ann has joined (2 here)", "Zoë: ahoy 🚢"} {
		require.True(t, lines.Scan(), lines.Err())
		assert.Equal(t, want, lines.Text())
	}
	require.NoError(t, terminal.Close())
	page.shows("* Ann has left")

	server.Stop(t)
	page.shows("* Disconnected (server is shutting down). Reload to join again.")
}

func TestChromiumCompressesAndStreamsWithOurServer(t *testing.T) {
	upgrader := &websocket.Upgrader{Compress: true}
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/ws" {
			_, _ = upgrader.Upgrade(w, r, streamingEcho{})
		} else {
			_, _ = w.WriteString("a page to connect from")
		}
	})))
	page := openTab(t, "http://"+s.Addr+"/")
	outcome := page.eval(`new Promise(done => {
		const socket = new WebSocket("ws://` + s.Addr + `/ws");
		const due = [0, 1, 10, 200, 200, 5000, 150000].map(n => Array.from({length: n}, (_, i) => "crane 海 " + i % 997).join());
		socket.onopen = () => due.forEach(msg => socket.send(msg));
		socket.onmessage = e => e.data !== due.shift() ? done("wrong message") : due.length || socket.close(4000);
		socket.onclose = e => done([socket.extensions, due.length, e.code, e.wasClean].join());
	})`)
	assert.Equal(t, `"permessage-deflate; server_no_context_takeover; client_no_context_takeover,0,4000,true"`, outcome)
	assert.Less(t, s.Reactor.Stats().Received, uint64(1<<20), "of over 2 MB")
	assert.Less(t, s.Reactor.Stats().Sent, uint64(1<<20))
}

func TestTwoChatsDoNotShareAWebPort(t *testing.T) {
	exe := harness.BuildExample(t, "chat")
	pageOf := func() string {
		return harness.Serve(t, exec.Command(exe, "-addr", "127.0.0.1:0")).Await(t, `url=(\S+)\s`)[1]
	}
	assert.NotEqual(t, pageOf(), pageOf())
}
