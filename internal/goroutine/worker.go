package goroutine

import "time"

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

// Covered is a job that a step of pool.Lead returns, to have the next leader appointed late: only
// if the Standby finds that one is needed before the job ends.
type Covered struct {
	Job     interface{ Run() }
	Standby Standby
}

// Run runs the job.
func (c *Covered) Run() { c.Job.Run() }

// A Standby watches an event source while its leader is away. selector.SelectSet documents it.
type Standby interface {
	Leave(follower chan<- struct{}) (left time.Duration)
	Return(left time.Duration) (stillLeads bool)
}
