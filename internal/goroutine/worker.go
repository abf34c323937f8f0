package goroutine

// Worker is the pool worker that runs a Job. A job that has it need not ask who it is.
type Worker interface {
	ID() ID
	// StandAside frees the worker's place under its pool's Max, until ComeBack. Any
	// goroutine may make the two calls, which nest, and must pair up before the job ends.
	StandAside()
	ComeBack()
}

// Job is a job that a pool starts with RunOn, in place of Run.
type Job interface{ RunOn(Worker) }

// Leader is a Worker whose job is an event loop.
type Leader interface {
	// Lead calls loop. The worker counts as a leader meanwhile, and not as running a job.
	Lead(loop func())
	// Serve, called inside loop, runs a job that the loop has found, as if it had been queued.
	Serve(job interface{ Run() })
}
