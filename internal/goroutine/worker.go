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
