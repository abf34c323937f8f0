package main

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"debug/buildinfo"
	_ "embed"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/bench/load"
)

// root is the repository, seen from the folder that the suite runs in.
const root = ".."

//go:embed probe/probe.go
var probeSource []byte

// suite runs scenarios.
type suite struct {
	options
	results  *results
	progress func(format string, args ...any)
	dir, bin string           // fixtures, and the servers that were built
	built    map[string]error // by binary
	cores    unix.CPUSet      // all that the suite was given
	tls      *tls.Config
	commit   string
	before   string // the commit of -against
}

func newSuite(o options, into *results, progress func(string, ...any)) (*suite, error) {
	s := &suite{options: o, results: into, progress: progress, built: map[string]error{}}
	if _, err := os.Stat("servers/work"); err != nil {
		return nil, errors.New("run the suite in the repository's bench folder")
	}
	s.commit = commitOf(root)
	if o.against != "" {
		s.before = commitOf(o.against)
	}
	keyPair, err := s.certify()
	if err != nil {
		return nil, err
	}
	if s.bin, err = filepath.Abs(root + "/bin/bench"); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "wharf-bench-"); err != nil {
		return nil, err
	}
	err = unix.SchedGetaffinity(0, &s.cores)
	for name, content := range map[string][]byte{
		"tls.pem": keyPair, "file": fileContent(), "wrk.lua": []byte(wrkScript),
		"probe.go": bytes.Replace(probeSource, []byte("\npackage probe"), []byte("\npackage main"), 1),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.dir, name), content, 0o600))
	}
	return s, err
}

// commitOf returns "" outside a checkout.
func commitOf(dir string) string {
	commit, _ := exec.Command("git", "-C", dir, "describe", "--always", "--dirty").Output()
	return strings.TrimSpace(string(commit))
}

// certify makes the servers' certificate and key, and a client configuration that trusts them.
func (s *suite) certify() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().AddDate(0, 0, 7)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	pair := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	s.tls = &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool()}
	s.tls.RootCAs.AppendCertsFromPEM(pair)
	return pair, errors.Join(certErr, keyErr)
}

func goTool(dir string, env []string, args ...string) error {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w: %s", dir, err, gist(string(out)))
	}
	return nil
}

func (s *suite) binary(sv server) string {
	name := strings.ReplaceAll(sv.pkg, "/", "-")
	if sv.library != "" {
		name += otherSuffix
	}
	return filepath.Join(s.bin, name)
}

// source returns where a server is built, and in what environment. Against another checkout, the
// examples are that checkout's, and a workspace gives the suite's own servers its library.
func (s *suite) source(sv server) (dir string, env []string, err error) {
	if sv.library == "" || !strings.HasPrefix(sv.pkg, "bench/") {
		return filepath.Join(cmp.Or(sv.library, root), sv.pkg), nil, nil
	}
	here, err := os.Getwd()
	workspace := filepath.Join(s.dir, "go.work")
	err = errors.Join(err, os.RemoveAll(workspace), goTool(s.dir, nil, "work", "init", here, sv.library))
	return filepath.Join(root, sv.pkg), []string{"GOWORK=" + workspace}, err
}

// build compiles a server in its own module, with the probe laid over it, and notes what it uses.
func (s *suite) build(sv server) error {
	s.progress("building %s", sv.pkg)
	dir, env, err := s.source(sv)
	if err != nil {
		return err
	}
	overlay := filepath.Join(s.dir, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {"bench_probe.go": filepath.Join(s.dir, "probe.go")}})
	if err = errors.Join(err, os.WriteFile(overlay, mapping, 0o600)); err != nil {
		return err
	}
	if err = goTool(dir, env, "build", "-buildvcs=false", "-overlay", overlay, "-o", s.binary(sv)); err != nil {
		return err
	}
	info, err := buildinfo.ReadFile(s.binary(sv))
	if err != nil {
		return err
	}
	compared := regexp.MustCompile(`/(ants|gnet|nbio|netpoll|fasthttp|gws|grpc|rueidis|go-redis)(/v\d)?$`)
	for _, dep := range info.Deps {
		if compared.MatchString(dep.Path) && sv.role != baseline {
			s.results.Versions[strings.TrimPrefix(dep.Path, "github.com/")] = dep.Version
		}
	}
	return nil
}

// prepare makes sure that a server can be started.
func (s *suite) prepare(sv server) error {
	if sv.program != "" {
		return s.need(sv.program)
	}
	binary := s.binary(sv)
	if _, tried := s.built[binary]; !tried && sv.pkg != "" {
		s.built[binary] = s.build(sv)
	}
	return s.built[binary]
}

func (s *suite) newResult(sc scenario) result {
	r := result{Name: sc.name, Title: sc.title, Unit: cmp.Or(sc.unit, "request"), Judged: sc.judged,
		Rounds: s.rounds, Seconds: s.duration.Seconds(), Commit: s.commit, Before: s.before,
		Pinned: s.pinned && !sc.unpinned && s.cores.Count() > 1, Procs: cmp.Or(s.procs, sc.procs)}
	if r.Judged == nil {
		r.Judged = []string{rate, cpu}
	}
	// Figures taken another way get another name, so that they replace no others in a saved file.
	if !s.pinned && !sc.unpinned {
		r.Name += "@unpinned"
	}
	if s.procs > 0 {
		r.Name += fmt.Sprint("@procs-", s.procs)
	}
	return r
}

// run measures a scenario. A server that fails is reported, and left out of later rounds. One that is
// not installed, or that the other checkout cannot build, is passed over with a note.
func (s *suite) run(sc scenario) (r result, err error) {
	if sc.tool != "" {
		if err = s.need(sc.tool); err != nil {
			return r, err
		}
	}
	if err = s.prepare(sc.backend); err != nil {
		return r, err
	}
	r = s.newResult(sc)
	var servers []server
	for _, sv := range s.contenders(sc.servers) {
		err := s.prepare(sv)
		if errors.Is(err, errMissing) || err != nil && sv.role == baseline {
			r.notes = append(r.notes, fmt.Sprintf("%s is left out: %v", sv.name, err))
			continue
		}
		servers = append(servers, sv)
		r.Rows = append(r.Rows, row{Name: sv.name, Role: sv.role, MayBlock: sv.blocks})
		r.Rows[len(r.Rows)-1].fail(err)
	}
	serverCores, loadCores := s.cores, s.cores
	if r.Pinned {
		serverCores, loadCores = s.splitCores(cmp.Or(sc.cores, 1))
	}
	if err = pin(loadCores); err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, pin(s.cores)) }()
	for round := range r.Rounds {
		for turn := range servers {
			i := (turn + round) % len(servers) // nobody always goes first
			if row := &r.Rows[i]; row.Error == "" {
				s.progress("%s: round %d of %d, %s", r.Name, round+1, r.Rounds, row.Name)
				sample, err := s.trial(sc, servers[i], &r, serverCores, loadCores)
				row.samples = append(row.samples, sample)
				row.fail(err)
			}
		}
	}
	return r, nil
}

// splitCores returns the first n and the last n of the suite's cores.
func (s *suite) splitCores(n int) (first, last unix.CPUSet) {
	for core, left := 0, s.cores.Count(); left > 0; core++ {
		if !s.cores.IsSet(core) {
			continue
		}
		if first.Count() < n {
			first.Set(core)
		}
		if left <= n {
			last.Set(core)
		}
		left--
	}
	return first, last
}

// trial starts a fresh server, drives it and kills it.
func (s *suite) trial(sc scenario, sv server, r *result, serverCores, loadCores unix.CPUSet) (sample, error) {
	behind, err := load.NewBackend()
	if err != nil {
		return nil, err
	}
	defer behind.Close()
	to := behind.Addr
	if sc.backend.name != "" {
		p, at, err := s.launch(sc.backend, "tcp", "", loadCores)
		if err != nil {
			return nil, fmt.Errorf("the backend: %w", err)
		}
		defer p.stop()
		to = at.Addr
	}
	var env []string
	if r.Procs > 0 {
		env = append(env, "GOMAXPROCS="+strconv.Itoa(r.Procs))
	}
	if s.profile != "" && sv.role == subject {
		env = append(env, "BENCH_PROFILE="+filepath.Join(s.profile, fileName(r.Name+"."+sv.name)))
	}
	p, target, err := s.launch(sv, cmp.Or(sc.network, "tcp"), to, serverCores, env...)
	if err != nil {
		return nil, err
	}
	defer p.stop()
	if sc.tls {
		target.TLS = s.tls
	}
	if sc.proxied {
		target.Backend = behind
	}
	t := &trial{suite: s, server: p, target: target, sample: sample{}}
	if t.clients, err = load.New(target); err != nil {
		return nil, err
	}
	defer t.clients.Close()
	if err = sc.drive(t); err == nil {
		t.sample[peak], err = p.memory("VmHWM")
		t.sample[peak] /= 1 << 20
	}
	if err != nil {
		return nil, p.explain(err)
	}
	p.stop() // before the clients close, which it would only spend time on
	return t.sample, nil
}

func fileName(name string) string {
	return regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "-")
}

// launch starts a server on a free address, and waits until it listens.
func (s *suite) launch(sv server, network, to string, cores unix.CPUSet, env ...string) (*process, load.Target, error) {
	addr, err := s.freeAddress(network)
	target := load.Target{Network: network, Addr: addr}
	if err != nil {
		return nil, target, err
	}
	_, port, _ := strings.Cut(addr, ":")
	cmd := exec.Command(cmp.Or(sv.program, s.floor))
	if sv.pkg != "" {
		cmd = exec.Command(s.binary(sv))
	}
	fill := strings.NewReplacer("{addr}", addr, "{port}", port, "{to}", to, "{dir}", s.dir)
	for _, arg := range sv.args {
		cmd.Args = append(cmd.Args, fill.Replace(arg))
	}
	if sv.config != "" {
		if err = os.WriteFile(filepath.Join(s.dir, "config"), []byte(fill.Replace(sv.config)), 0o600); err != nil {
			return nil, target, err
		}
	}
	cmd.Env = append(os.Environ(), env...)
	p, err := start(cmd, sv.pkg != "", cores, s.memory<<20)
	if err != nil {
		return nil, target, err
	}
	if err = p.await(target); err != nil {
		defer p.stop()
		return nil, target, p.explain(err)
	}
	return p, target, nil
}

func (s *suite) freeAddress(network string) (string, error) {
	switch network {
	case "unix":
		path := filepath.Join(s.dir, "socket")
		return path, os.RemoveAll(path)
	case "udp":
		c, err := net.ListenPacket(network, "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		return c.LocalAddr().String(), c.Close()
	}
	l, err := net.Listen(network, "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
