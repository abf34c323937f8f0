// Package pool runs jobs on a bounded, self-sizing set of goroutines.
//
// One [Config] describes every kind of pool. The classic server thread pools are
// presets of it: [Jetty], [Tomcat], [Fixed], [Cached] and [Single]. The zero
// Config suits a server whose jobs may block.
//
// Most programs need only [New], [Pool.Submit] and [Pool.Shutdown].
// [Pool.SubmitContext] gives a job a context, and [Pool.After],
// [Pool.AtFixedRate] and [Pool.WithFixedDelay] run it later. [Pool.Dispatch],
// [Pool.Lead], [Pool.InJob] and [Blocking] are for event loops. A job that waits
// for another wraps the wait in [Pool.Blocking].
//
// # Promises
//
//   - An accepted job runs exactly once, or is counted as dropped.
//   - No job waits while a worker could run it, and none starts while Max are running.
//   - A job that panics or calls [runtime.Goexit] is logged with its stack, and
//     its worker is replaced.
//   - Submit and Dispatch allocate nothing once the queue has grown to its working size.
//
// # Goroutines
//
// The goroutines come from github.com/panjf2000/ants. When a worker retires, ants keeps its
// goroutine for one or two more IdleTimeouts, so that a new worker can start on it. ants runs two
// goroutines of its own for each Pool that is growing or shrinking. Importing it also starts two for
// its default pool, which this package neither uses nor stops.
package pool
