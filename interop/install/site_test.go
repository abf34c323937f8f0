// Package install_test installs the last commit as a stranger would: outside the
// checkout, with an empty module cache, from a git URL and from module zips.
package install_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/wharf/wharf/interop/internal/harness"
)

const (
	owner = "github.com/wharf"
	wharf = owner + "/wharf"
)

// shell is a directory, and additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) with(env ...string) shell {
	s.env = append(append([]string(nil), s.env...), env...)
	return s
}

func (s shell) try(name string, args ...string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), harness.Program(s.t, name), args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), s.env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	out, err := s.try(name, args...)
	require.NoError(s.t, err)
	return out
}

func (s shell) write(name string, data []byte) {
	name = filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(s.t, os.WriteFile(name, data, 0o600))
}

// repository is a copy of the project's history, with HEAD as its only branch.
type repository struct{ shell }

func publish(t *testing.T) repository {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	r := repository{shell{t: t, dir: t.TempDir()}}
	require.Equal(t, "false", r.run("git", "-C", checkout, "rev-parse", "--is-shallow-repository"),
		"metrics/go.mod names an earlier commit, so this test needs the history: run git fetch --unshallow")
	r.run("git", "init", "--quiet", "--initial-branch=main")
	r.run("git", "fetch", "--quiet", "--tags", checkout, "HEAD")
	r.run("git", "reset", "--quiet", "--hard", "FETCH_HEAD")
	return r
}

// pseudoVersion names a commit as the go command does when no tag precedes it.
func (r repository) pseudoVersion(revision string) string {
	hash, when, _ := strings.Cut(r.run("git", "log", "-1", "--format=%H %ct", revision), " ")
	seconds, err := strconv.ParseInt(when, 10, 64)
	require.NoError(r.t, err)
	return module.PseudoVersion("v0", "", time.Unix(seconds, 0), hash[:12])
}

// requiredByMetrics returns the version of the library that metrics/go.mod asks for.
func (r repository) requiredByMetrics() (version, revision string) {
	file, err := modfile.ParseLax("go.mod", []byte(r.run("git", "show", "HEAD:metrics/go.mod")), nil)
	require.NoError(r.t, err)
	for _, required := range file.Require {
		if required.Mod.Path == wharf {
			version, revision = required.Mod.Version, required.Mod.Version
		}
	}
	if hash, err := module.PseudoVersionRev(version); err == nil {
		revision = hash
	}
	_, err = r.try("git", "merge-base", "--is-ancestor", revision, "HEAD")
	require.NoError(r.t, err, r.advice())
	return version, revision
}

func (r repository) advice() string {
	return "metrics/go.mod must require a published version of the library that has all it calls, such as " + r.pseudoVersion("HEAD")
}

// overGit makes the go command find the project at a file URL.
func (r repository) overGit() (proxies, env []string) {
	return nil, []string{
		"GONOPROXY=" + owner,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + r.dir + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + wharf,
	}
}

// asZips lays out a module proxy in a folder. The go command is not told of the repository.
func (r repository) asZips() (proxies, env []string) {
	proxy := shell{t: r.t, dir: r.t.TempDir()}
	lists := map[string]string{}
	add := func(folder, version, revision string) {
		m := module.Version{Path: path.Join(wharf, folder), Version: version}
		var archive bytes.Buffer
		require.NoError(r.t, zip.CreateFromVCS(&archive, m, r.dir, revision, folder))
		info, err := json.Marshal(map[string]string{"Version": version})
		require.NoError(r.t, err)
		base := m.Path + "/@v/"
		proxy.write(base+version+".zip", archive.Bytes())
		proxy.write(base+version+".info", info)
		proxy.write(base+version+".mod", []byte(r.run("git", "show", revision+":"+path.Join(folder, "go.mod"))+"\n"))
		lists[base] += version + "\n"
		proxy.write(base+"list", []byte(lists[base]))
	}
	version, revision := r.requiredByMetrics()
	add("", version, revision)
	const future = "v0.999.0" // stands for the next release, whatever that will be called
	add("", future, "HEAD")
	add("metrics", future, "HEAD")
	return []string{"file://" + proxy.dir}, nil
}

// stranger has never downloaded the project. Other modules come from this machine's
// module cache if they are there, or else from wherever it usually gets them.
func stranger(t *testing.T, proxies, env []string) shell {
	s := shell{t: t, dir: t.TempDir()}
	proxies = append(proxies, "file://"+s.run("go", "env", "GOMODCACHE")+"/cache/download", s.run("go", "env", "GOPROXY"))
	return s.with(env...).with(
		"GOPROXY="+strings.Join(proxies, ","), "GONOSUMDB="+strings.Trim(owner+","+s.run("go", "env", "GONOSUMDB"), ","),
		"GOMODCACHE="+t.TempDir(), "GOBIN="+s.dir, "GOWORK=off",
		// With -trimpath the build cache is of use, although the module cache has moved.
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
	)
}

// project makes a module of one file from the folder testdata.
func (s shell) project(t *testing.T, name string) shell {
	source, err := os.ReadFile("testdata/" + name + "/main.go")
	require.NoError(t, err)
	s.t, s.dir = t, t.TempDir()
	s.write("main.go", source)
	s.run("go", "mod", "init", "example.test/"+name)
	return s
}
