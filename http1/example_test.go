package http1_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

func ExampleProtocol() {
	protocol := http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		body, err := r.Body()
		if err != nil {
			return // the server answers 400, 408 or 413
		}
		w.SetStatus(http.StatusCreated)
		w.AddHeader("Cache-Control", "no-store")
		_, _ = w.Write(strconv.AppendInt(w.AvailableBuffer(), int64(len(body)), 10))
		_, _ = w.WriteString(" bytes for ")
		_, _ = w.Write(r.Path())
	}))

	postTo(protocol, "/notes/1", "hello")
	// Output:
	// 201 Created
	// 5 bytes for /notes/1
}

func ExampleStd() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /notes/{id}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "note", r.PathValue("id"))
	})
	protocol := http1.Protocol(http1.Std(mux))

	postTo(protocol, "/notes/1", "hello")
	// Output:
	// 200 OK
	// note 1
}

func ExampleNewServer() {
	mux := http.NewServeMux()
	srv := http1.NewServer(&http.Server{Addr: "127.0.0.1:0", Handler: mux, ReadHeaderTimeout: 5 * time.Second})

	time.AfterFunc(10*time.Millisecond, func() { _ = srv.Shutdown(context.Background()) })
	fmt.Println(srv.ListenAndServe())
	// Output: http: Server closed
}

func ExampleShutdownStarted() {
	news := make(chan string)
	http.NewServeMux().HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		for http.NewResponseController(w).Flush() == nil {
			select {
			case text := <-news:
				fmt.Fprintf(w, "data: %s\n\n", text)
			case <-r.Context().Done():
				return
			case <-http1.ShutdownStarted(r.Context()):
				return
			}
		}
	})
}

func ExampleConfig() {
	config := http1.Config{MaxBodyBytes: 4, HeaderTimeout: 5 * time.Second}
	protocol := config.Protocol(http1.Std(http.NotFoundHandler()))

	postTo(protocol, "/", "hello")
	// Output:
	// 413 Request Entity Too Large
	// 413 Request Entity Too Large: too many bytes in the body: the limit is 4
}

// postTo serves the protocol for one request, and prints the response.
func postTo(protocol endpoint.Protocol, path, body string) {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", protocol)
	if err != nil {
		log.Fatal(err)
	}
	res, err := http.Post("http://"+connector.Addr().String()+path, "text/plain", strings.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	defer res.Body.Close()
	fmt.Println(res.Status)
	if _, err := io.Copy(os.Stdout, res.Body); err != nil {
		log.Fatal(err)
	}
}
