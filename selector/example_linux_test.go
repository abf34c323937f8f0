package selector_test

import (
	"fmt"
	"log"
	"syscall"

	"github.com/wharf/wharf/selector"
)

// A loop watches a pipe.
func Example() {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_NONBLOCK|syscall.O_CLOEXEC); err != nil {
		log.Fatal(err)
	}
	defer syscall.Close(pipe[0])
	defer syscall.Close(pipe[1])
	manager, err := selector.New(selector.Config{Sets: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer manager.Close()

	heard := make(chan string, 1)
	read := selector.HandlerFunc(func(selector.Events) {
		// Readiness is edge-triggered, so read until nothing is left.
		for buf := make([]byte, 64); ; {
			n, err := syscall.Read(pipe[0], buf)
			if err != nil || n == 0 {
				return
			}
			heard <- string(buf[:n])
		}
	})
	set := manager.Sets()[0]
	if _, err := set.Register(pipe[0], read); err != nil {
		log.Fatal(err)
	}

	if _, err := syscall.Write(pipe[1], []byte("ahoy")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-heard)
	// Output: ahoy
}
