package goroutine

// Worker is the pool worker that runs a Job. A job that has it need not ask who it is.
type Worker interface {
	Identity() Identity
	// IsCaller reports whether the caller is this worker. It takes microseconds.
	IsCaller() bool
	// StandAside frees the worker's place under its pool's Max, until ComeBack. Any
	// goroutine may make the two calls, which nest, and must pair up before the job ends.
	StandAside()
	ComeBack()
}

// Job is a job that a pool starts with RunOn, in place of Run.
type Job interface{ RunOn(Worker) }

// Run runs job on w, which is nil on a goroutine that is no worker.
func Run(job interface{ Run() }, w Worker) {
	if withWorker, is := job.(Job); is {
		withWorker.RunOn(w)
	} else {
		job.Run()
	}
}

// NewLoop makes a Loop on one shard of a *pool.Pool. Package pool sets it, so that its own API
// need not show it.
var NewLoop func(pool any, shard int) (Loop, error)

// Loop is an event loop that a pool's workers take turns to run. The one that does is the leader,
// and does not count against the pool's Max.
type Loop interface {
	// Appoint has a new leader call run. The last one must not touch the loop any more.
	Appoint(run func())
	// Keep is for the leader. It sets aside a place under Max for running job, and a follower
	// for Appoint. It returns nil if there is no place.
	Keep(job interface{ Run() }) Kept
}

// Kept is a job that a leader has kept for itself. That leader must call one of the methods.
type Kept interface {
	// Apply runs the job. The caller is still the leader afterwards, unless another has been appointed.
	Apply()
	// Cancel gives back what Keep has set aside.
	Cancel()
}
