package http1_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestHandlersLearnHowLongTheirRequestWaitedForAWorker(t *testing.T) {
	answer := func(w io.Writer, path string, waited time.Duration) {
		if path == "/slow" {
			time.Sleep(3 * time.Second)
		}
		fmt.Fprint(w, waited)
	}
	for face, handler := range map[string]http1.Handler{
		"native": http1.HandlerFunc(func(w *http1.Response, r *http1.Request) { answer(w, string(r.Path()), r.Waited()) }),
		"std":    http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, r.URL.Path, http1.Waited(r.Context())) })),
	} {
		for _, version := range []int{1, 2} {
			t.Run(fmt.Sprint(face, version), func(t *testing.T) {
				testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
					rig := k.Start(t, reactor.Config{Pool: pool.Config{Min: 1, Max: 1}}, http1.Protocol(handler))
					transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) {
						return rig.Socket(), nil
					}}
					transport.Protocols.SetHTTP1(version == 1)
					transport.Protocols.SetUnencryptedHTTP2(version == 2)
					defer transport.CloseIdleConnections()
					ask := func() string {
						res, err := (&http.Client{Transport: transport}).Get("http://wharf/")
						require.NoError(t, err)
						defer res.Body.Close()
						body, err := io.ReadAll(res.Body)
						require.NoError(t, err)
						return string(body)
					}
					assert.Equal(t, "0s", ask())
					synctest.Wait() // Or a last turn of that connection could queue behind the slow request.
					rig.Socket().Send("GET /slow HTTP/1.1\r\nHost: wharf\r\n\r\n")
					time.Sleep(time.Second)
					assert.Equal(t, "2s", ask())
					assert.Equal(t, "0s", ask())
				}, testkit.Over(testkit.TCP))
			})
		}
	}
	assert.Zero(t, http1.Waited(t.Context()))
}
