// Package stress holds only tests: those that hunt for races, and those that need
// a process of their own.
//
// The model tests draw scenarios, play them over real sockets, and check what happened
// against docs/guarantees.md. One is about a connection and all that a program does with
// it, and one about a proxy. They take a few seconds with a fixed seed. For longer:
//
//	go test -race -cpu 1,2,8 -run Model ./internal/tests/stress -rapid.checks 5000 -rapid.seed 0
//
// A seed fixes the scenarios, but not the scheduling, so a failure prints all that
// the connection did and when.
//
// With the build tag "faults", system calls are also made to fail:
//
//	go test -tags faults ./internal/tests/stress
package stress
