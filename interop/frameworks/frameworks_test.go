// Package frameworks_test runs the same gin and chi services under net/http and under wharf, and compares what their
// clients see.
package frameworks_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
)

// A service has these routes: /items/{id}, /upload, /events and /socket. It closes left when a client leaves /events.
type service func(left chan<- struct{}) http.Handler

func onGin(left chan<- struct{}) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.MaxMultipartMemory = 1 << 20
	router.Use(gin.RecoveryWithWriter(io.Discard))
	router.Any("/items/:id", func(c *gin.Context) {
		var item struct{ Count int }
		if c.Request.Method == http.MethodPost && c.BindJSON(&item) != nil {
			return
		}
		c.SetCookie("seen", c.Param("id"), 60, "/", "", false, true)
		c.JSON(http.StatusOK, gin.H{"from": c.ClientIP(), "text": strings.Repeat(c.Param("id"), item.Count)})
	})
	router.GET("/panic", func(*gin.Context) { panic("as asked") })
	router.POST("/upload", gin.WrapF(upload))
	router.GET("/socket", gin.WrapF(echoSocket))
	router.GET("/events", func(c *gin.Context) {
		n := 0
		if c.Stream(func(io.Writer) bool {
			n++
			c.SSEvent("tick", n)
			time.Sleep(time.Millisecond)
			return true
		}) {
			close(left)
		}
	})
	return router
}

func onChi(left chan<- struct{}) http.Handler {
	router := chi.NewRouter()
	router.Use(middleware.Recoverer, middleware.Compress(5), middleware.GetHead, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r) // as its Logger does
		})
	})
	router.HandleFunc("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.Copy(w, io.MultiReader(strings.NewReader(chi.URLParam(r, "id")), bytes.NewReader(bytes.Repeat(body, 1000))))
	})
	router.Post("/upload", upload)
	router.Get("/socket", echoSocket)
	router.Get("/events", func(w http.ResponseWriter, r *http.Request) {
		defer close(left)
		w.Header().Set("Content-Type", "text/event-stream")
		for n := 1; r.Context().Err() == nil; n++ {
			fmt.Fprintf(w, "event:tick\ndata:%d\n\n", n)
			w.(http.Flusher).Flush()
			time.Sleep(time.Millisecond)
		}
	})
	return router
}

func upload(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 40<<20)
	file, header, err := r.FormFile("file")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	defer file.Close()
	sum := sha256.New()
	_, _ = io.Copy(sum, file)
	fmt.Fprintf(w, "%s %d %x", header.Filename, header.Size, sum.Sum(nil))
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, msg, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, msg) != nil {
			return
		}
	}
}

type server interface {
	Serve(net.Listener) error
	Close() error
}

func TestClientsSeeWhatTheySeeUnderNetHTTP(t *testing.T) {
	for name, s := range map[string]service{"gin": onGin, "chi": onChi} {
		for _, major := range []int{1, 2} {
			t.Run(fmt.Sprint(name, "/HTTP", major), func(t *testing.T) {
				want := visit(t, s, major, func(srv *http.Server) server { return srv })
				assert.Equal(t, want, visit(t, s, major, func(srv *http.Server) server { return http1.NewServer(srv) }))
			})
		}
	}
}

// visit uses each route, and returns all that the client saw.
func visit(t *testing.T, s service, major int, wrap func(*http.Server) server) (seen []string) {
	left, l := make(chan struct{}), harness.Listen(t)
	config := &http.Server{Handler: s(left), Protocols: new(http.Protocols)}
	config.Protocols.SetHTTP1(true)
	config.Protocols.SetUnencryptedHTTP2(true)
	srv := wrap(config)
	go func() { _ = srv.Serve(l) }()
	defer srv.Close()

	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	defer transport.CloseIdleConnections()
	ask := func(method, path, kind string, body io.Reader) *http.Response {
		req, err := http.NewRequestWithContext(t.Context(), method, "http://"+l.Addr().String()+path, body)
		require.NoError(t, err)
		req.Header.Set("Content-Type", kind)
		res, err := transport.RoundTrip(req)
		require.NoError(t, err)
		res.Header.Del("Date")
		seen = append(seen, fmt.Sprintln(method, path, res.Proto, res.Status, res.Header, res.TransferEncoding, res.Uncompressed, res.Close))
		return res
	}
	fetch := func(method, path, kind string, body io.Reader) {
		res := ask(method, path, kind, body)
		defer res.Body.Close()
		content, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		seen = append(seen, fmt.Sprintf("%.200s %x", content, sha256.Sum256(content)))
	}

	for _, path := range []string{"/items/7", "/items/7/", "/missing", "/panic", "/socket"} {
		fetch(http.MethodGet, path, "", nil)
	}
	for _, body := range []string{`{"Count": 1}`, `{"Count": 100000}`, `{"Count"`} {
		fetch(http.MethodPost, "/items/7", "application/json", strings.NewReader(body))
		fetch(http.MethodPost, "/items/7", "application/json", io.MultiReader(strings.NewReader(body))) // of unknown length
	}
	for _, size := range []int{10, 34 << 20} { // the second goes to a file
		var form bytes.Buffer
		parts := multipart.NewWriter(&form)
		part, err := parts.CreateFormFile("file", "a.bin")
		require.NoError(t, err)
		_, _ = part.Write(bytes.Repeat([]byte("0123456789"), size/10))
		require.NoError(t, parts.Close())
		fetch(http.MethodPost, "/upload", parts.FormDataContentType(), &form)
		assert.Contains(t, seen[len(seen)-1], "a.bin")
	}

	events := ask(http.MethodGet, "/events", "", nil)
	lines := bufio.NewScanner(events.Body)
	for range 9 {
		require.True(t, lines.Scan(), lines.Err())
		seen = append(seen, lines.Text())
	}
	events.Body.Close()
	select {
	case <-left:
	case <-time.After(30 * time.Second):
		t.Fatal("the stream's handler did not see its client leave")
	}

	socket, _, err := new(websocket.Dialer).Dial("ws://"+l.Addr().String()+"/socket", nil)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.WriteMessage(websocket.TextMessage, []byte("ahoy")))
	_, msg, err := socket.ReadMessage()
	require.NoError(t, err)
	return append(seen, string(msg))
}
