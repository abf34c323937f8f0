package endpoint_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/reactor"
)

// typedPeer adds optional callbacks to a typed handler.
type typedPeer struct {
	endpoint.Handler
	cause chan error
}

func (typedPeer) OnError(c *endpoint.Conn, err error) { fmt.Fprintf(c, "error: %v\n", err) }

func (p typedPeer) OnClose(_ *endpoint.Conn, cause error) { p.cause <- cause }

func exchangeTyped(t *testing.T, h endpoint.Handler, input string) string {
	conn := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Lines(99), Handler: h}).Dial(t)
	defer conn.Close()
	fmt.Fprint(conn, input)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	output, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(output)
}

type typedNote struct {
	Text string `json:"text,omitempty"`
	N    int    `json:"n,omitempty"`
}

func TestJSONLinesAsEditorsSaveThem(t *testing.T) {
	input := "\uFEFF" + `{"text": "é\nx", "n": 1}` + "\r\n\r\n \t\n\uFEFF\n" + ` {"n": 2} ` + "\n"
	want := `{"text":"é\nx","n":1}` + "\n" + `{"n":2}` + "\n"
	assert.Equal(t, want, exchangeTyped(t, endpoint.JSON(endpoint.SendJSON[typedNote]), input))
}

func TestJSONThatDoesNotParseReachesOnErrorAndCloses(t *testing.T) {
	for bad, want := range map[string]string{
		`{"n": `:              "unexpected end of JSON input",
		`{"n": "one"}`:        "typedNote.n of type int",
		`{} {}`:               "after top-level value",
		"{\"text\":\"\xe9\"}": "must be UTF-8, and this is not",
	} {
		peer := typedPeer{endpoint.JSON(endpoint.SendJSON[typedNote]), make(chan error, 1)}
		output := exchangeTyped(t, peer, "{}\n"+bad+"\n{}\n")
		assert.Regexp(t, `^{}\nerror: endpoint: bad message: .*`+want+`\n$`, output)
		assert.ErrorIs(t, <-peer.cause, endpoint.ErrBadMessage)
	}
}

func TestTypedKeepsParseErrorsApartFromHandlerErrors(t *testing.T) {
	parse := func(msg []byte) (int, error) { return strconv.Atoi(string(msg)) }
	invert := endpoint.Typed(parse, func(c *endpoint.Conn, n int) error {
		if n == 0 {
			return assert.AnError
		}
		return c.Send(fmt.Append(nil, 1/float64(n)))
	})
	peer := typedPeer{invert, make(chan error, 1)}
	assert.Equal(t, "0.5\n", exchangeTyped(t, peer, "2\n0\n4\n"))
	assert.ErrorIs(t, <-peer.cause, assert.AnError)

	assert.Contains(t, exchangeTyped(t, peer, "two\n"), "error: ")
	assert.ErrorIs(t, <-peer.cause, strconv.ErrSyntax)

	assert.Equal(t, "0.5\n", exchangeTyped(t, invert, "2\ntwo\n4\n"), "without OnError it just closes")
}

func TestSendJSONRefusesWhatJSONCannotHold(t *testing.T) {
	h := endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
		assert.ErrorContains(t, endpoint.SendJSON(c, func() {}), "unsupported type")
		return endpoint.SendJSON(c, "still open")
	})
	assert.Equal(t, "\"still open\"\n", exchangeTyped(t, h, "\n"))
}

func ExampleJSON() {
	type sum struct{ A, B int }
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{
		Codec: codec.Lines(4096),
		Handler: endpoint.JSON(func(c *endpoint.Conn, s sum) error {
			defer c.Close()
			return endpoint.SendJSON(c, map[string]int{"total": s.A + s.B})
		}),
	})
	if err != nil {
		log.Fatal(err)
	}

	conn, err := net.Dial("tcp", connector.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintln(conn, `{"a": 1, "b": 2}`)
	_, _ = io.Copy(os.Stdout, conn)
	// Output: {"total":3}
}
