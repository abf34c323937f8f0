// Package pool runs jobs on a bounded, self-sizing set of goroutines.
//
// There is one engine and one [Config]; the classic server thread pools are
// presets of it: [Jetty], [Tomcat], [Fixed], [Cached] and [Single]. The zero
// Config suits a server whose jobs may block.
//
// Most programs need only [New], [Pool.Submit] and [Pool.Shutdown].
// [Pool.SubmitContext] gives a job a context, and [Pool.After],
// [Pool.AtFixedRate] and [Pool.WithFixedDelay] run it later. [Pool.Dispatch],
// [Pool.Lead] and [Pool.Blocking] are for event loops.
//
// # Promises
//
//   - An accepted job runs exactly once, or is counted as dropped.
//   - No job waits while a worker could run it, and none starts while Max are running.
//   - A job that panics or calls [runtime.Goexit] is logged with its stack, and
//     costs the pool nothing.
//   - Submit and Dispatch allocate nothing once the queue has grown to its working size.
//
// # How it works
//
// A queue that holds jobs always has exactly one call for a worker outstanding.
// The worker that answers takes one job and, if others remain, renews the call
// before it runs its own. Quick jobs therefore run back to back on one warm
// worker, while a job that blocks already has a successor on its way. Calls that
// Max forbids wait in line for the next free place.
//
// The goroutines come from github.com/panjf2000/ants, which keeps those of retired workers
// for another IdleTimeout, to start new workers on. It runs two more for each open Pool.
// Importing ants also starts two for its own default pool, which
// this package neither uses nor stops.
package pool
