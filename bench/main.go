// Command bench measures wharf beside its peers, on loopback. Run it in its own folder:
//
//	go run .                                every scenario, in under ten minutes
//	go run . -list                          each scenario's sizes and servers
//	go run . -run '^echo/256$' -profile .   one scenario, with CPU and mutex profiles of wharf
//	go run . -run ^rpc/ -against ../../old  beside the same servers on another checkout's library
//	go run . -run ^mux/   -sets 1,2         with other numbers of SelectSets too
//	go run . -run ^cores/                   the rate at each GOMAXPROCS, beside net and gnet
//	go run . -json results.json PAGES       save each scenario as it ends, and then redraw the pages
//	go run . -json results.json -report PAGES   only redraw them
//
// Each trial starts a fresh server on one core, and the load on another. Servers take turns round
// by round, and are compared within a round only. CPU is the server process's own clock;
// peak memory is its highest resident size. Where wharf has an example, that is what runs.
//
// A run of every scenario starts the -json file afresh, and one with -run is merged into it.
//
// A page is rewritten between each <!-- bench KIND [SCENARIOS] --> and the next <!-- /bench -->.
// SCENARIOS is regular expressions for whole names, with spaces between them, in the order to show.
// The word worst stands for the scenario in which wharf is furthest behind. KIND is one of:
//
//	machine   the machine, the versions and the legend
//	summary   a line a scenario: its title, wharf, the best peer, and the ratios, with losses marked
//	brief     the same, with only the title and the main ratio
//	matrix    a line a scenario and a column a server
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type options struct {
	scenarios, servers   *regexp.Regexp
	list, pinned, report bool
	rounds, procs        int
	duration             time.Duration
	memory               uint64
	json, floor, profile string
	against              string
	sets                 []int
}

func main() {
	// The load blocks in raw system calls, which keep their P; the runtime needs another.
	runtime.GOMAXPROCS(2)
	if err := execute(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, pages []string, err error) {
	o.servers = regexp.MustCompile("")
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.Func("run", "run the scenarios that match this `regexp`", func(s string) (err error) { o.scenarios, err = regexp.Compile(s); return })
	flags.Func("servers", "run the servers that match this `regexp`", func(s string) (err error) { o.servers, err = regexp.Compile(s); return })
	flags.BoolVar(&o.list, "list", false, "list the scenarios")
	flags.BoolVar(&o.pinned, "pin", true, "give the server one core and the load another")
	flags.BoolVar(&o.report, "report", false, "measure nothing, and draw the pages given from the -json file")
	flags.IntVar(&o.rounds, "rounds", 5, "trials of each server")
	flags.IntVar(&o.procs, "procs", 0, "the servers' GOMAXPROCS (default: their cores)")
	flags.DurationVar(&o.duration, "time", 300*time.Millisecond, "measured time of a trial")
	flags.Uint64Var(&o.memory, "memory", 4096, "cap on a server's memory, in `MiB`")
	flags.StringVar(&o.json, "json", "", "save the results in this `file`")
	flags.StringVar(&o.floor, "floor", "", "also measure this bare epoll `program`, run as: program 127.0.0.1:PORT [http]")
	flags.StringVar(&o.profile, "profile", "", "write wharf's CPU and mutex profiles to this `folder`; they slow it")
	flags.Func("against", "also measure wharf's servers on the library in this other `checkout`", func(s string) (err error) {
		if o.against, err = filepath.Abs(s); err == nil {
			_, err = os.Stat(filepath.Join(o.against, "go.mod"))
		}
		return err
	})
	flags.Func("sets", "also measure wharf with each of these `numbers` of SelectSets, such as 1,4", func(s string) error {
		for field := range strings.SplitSeq(s, ",") {
			n, err := strconv.Atoi(strings.TrimSpace(field))
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a positive number", field)
			}
			o.sets = append(o.sets, n)
		}
		return nil
	})
	err = flags.Parse(args)
	switch {
	case o.rounds < 1 || o.duration <= 0 || o.memory == 0 || o.procs < 0:
		err = errors.New("-rounds, -time and -memory must be positive, and -procs not negative")
	case o.report && (o.json == "" || flags.NArg() == 0):
		err = errors.New("-report needs -json, and the pages to draw")
	case o.profile != "" && o.json != "":
		err = errors.New("-profile slows wharf, so its figures cannot be saved with -json")
	case o.sets != nil && o.json != "":
		err = errors.New("-sets is for experiments, so its figures cannot be saved with -json")
	case o.json == "" && flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; pick scenarios with -run", flags.Arg(0))
	case o.profile != "":
		err = os.MkdirAll(o.profile, 0o755)
	}
	return o, flags.Args(), err
}

func execute(args []string, out io.Writer) error {
	o, pages, err := parse(args)
	if err != nil {
		return err
	}
	all := &results{Machine: machine(), Versions: map[string]string{}}
	if o.report || o.json != "" && o.scenarios != nil {
		if err = all.read(o.json); err != nil && (o.report || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	chosen := slices.DeleteFunc(scenarios(), func(sc scenario) bool { return o.scenarios != nil && !o.scenarios.MatchString(sc.name) })
	switch {
	case len(chosen) == 0:
		return errors.New("no scenario matches -run; see -list")
	case o.list:
		printList(out, chosen)
		return nil
	case o.report:
	case all.Machine != machine():
		return fmt.Errorf("%s is from another machine (%s); save to a new file", o.json, all.Machine)
	default:
		all.Versions["Go"] = strings.TrimPrefix(runtime.Version(), "go")
		err = measure(o, chosen, all, out)
	}
	if len(all.Scenarios) == 0 {
		return err
	}
	for _, page := range pages {
		err = errors.Join(err, all.report(page))
	}
	return err
}

func printList(out io.Writer, set []scenario) {
	for _, sc := range set {
		var names []string
		for _, sv := range sc.servers {
			names = append(names, row{Name: sv.name, Role: sv.role, MayBlock: sv.blocks}.title())
		}
		fmt.Fprintf(out, "%-18s %s: %s\n%-18s %s\n", sc.name, sc.title, sc.about, "", strings.Join(names, ", "))
	}
}

// measure fails if wharf does, or if nothing could be run. A peer's failure is only a result.
func measure(o options, chosen []scenario, all *results, out io.Writer) error {
	var position int
	began := time.Now()
	progress, erase := statusLine()
	s, err := newSuite(o, all, func(format string, args ...any) {
		progress(fmt.Sprintf("[%d/%d %v] ", position+1, len(chosen), time.Since(began).Round(time.Second)) + fmt.Sprintf(format, args...))
	})
	if err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	var done []result
	var failures error
	for position = range chosen {
		r, err := s.run(chosen[position])
		erase()
		if errors.Is(err, errMissing) {
			fmt.Fprintf(out, "`%s` is skipped: %v.\n\n", chosen[position].name, err)
		} else if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", chosen[position].name, err))
		}
		if err != nil || len(r.Rows) == 0 {
			continue
		}
		r.conclude()
		fmt.Fprintln(out, r.detail())
		done = append(done, r)
		all.merge(r)
		if slices.ContainsFunc(r.Rows, func(row row) bool { return row.Role == subject && row.Error != "" }) {
			failures = errors.Join(failures, fmt.Errorf("wharf failed in %s", r.Name))
		}
		if o.json != "" {
			if err = all.save(o.json); err != nil {
				return err
			}
		}
	}
	if len(done) == 0 {
		return errors.Join(failures, errors.New("nothing was measured"))
	}
	byCores := slices.DeleteFunc(slices.Clone(done), func(r result) bool { return !strings.HasPrefix(r.Name, coresPrefix) })
	for _, t := range []table{summary(done), matrix(byCores)} {
		if len(t) > 1 && len(done) > 1 {
			fmt.Fprintln(out, t.markdown(true))
		}
	}
	fmt.Fprint(out, all.setting(), legend)
	return failures
}

// statusLine shows progress in place on a terminal; elsewhere, on a new line every few seconds.
func statusLine() (show func(string), erase func()) {
	if _, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err == nil {
		show = func(line string) { fmt.Fprint(os.Stderr, "\r\x1b[K", line) }
		return show, func() { show("") }
	}
	last := time.Now()
	return func(line string) {
		if time.Since(last) > 5*time.Second {
			last = time.Now()
			fmt.Fprintln(os.Stderr, line)
		}
	}, func() {}
}
