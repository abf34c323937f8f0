package install_test

import (
	"io"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
)

func TestInstalling(t *testing.T) {
	for name, source := range map[string]func(repository) (proxies, env []string){"git": repository.overGit, "zip": repository.asZips} {
		t.Run(name, func(t *testing.T) {
			repo := publish(t)
			proxies, env := source(repo)
			user := stranger(t, proxies, env)
			t.Run("go install of the echo example", func(t *testing.T) { installEcho(t, user) })
			t.Run("go get of the library", func(t *testing.T) { getLibrary(t, user) })
			t.Run("go get of metrics", func(t *testing.T) { getMetrics(t, user, repo) })
			if name == "zip" { // Both sources give the same files.
				t.Run("other systems", func(t *testing.T) { buildElsewhere(t, user) })
			}
		})
	}
}

func installEcho(t *testing.T, user shell) {
	user.t = t
	user.run("go", "install", wharf+"/examples/echo@latest")
	server := harness.Serve(t, exec.Command(user.dir+"/echo", "-addr", "127.0.0.1:0"))
	conn, err := net.Dial("tcp", server.Addr)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "ahoy")
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	echoed, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "ahoy", string(echoed))
	server.Stop(t)
}

func getLibrary(t *testing.T, user shell) {
	p := user.project(t, "server")
	p.run("go", "get", wharf+"/reactor@latest")
	assert.Equal(t, "ahoy", p.run("go", "run", "."))

	modulesOf := func(pkg string) []string {
		return slices.Compact(slices.Sorted(strings.FieldsSeq(p.run("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", pkg))))
	}
	allowed := slices.Concat(modulesOf("github.com/panjf2000/ants/v2"), modulesOf("github.com/KimMachineGun/automemlimit/memlimit"),
		[]string{"golang.org/x/sys", wharf, "example.test/server"})
	assert.ElementsMatch(t, slices.Compact(slices.Sorted(slices.Values(allowed))), modulesOf("."))
	assert.NotContains(t, p.run("go", "list", "-deps", "."), "\ntesting\n")
}

func getMetrics(t *testing.T, user shell, repo repository) {
	repo.t = t
	p := user.project(t, "scraped")
	p.run("go", "get", wharf+"/metrics@latest")
	works := func(advice string) {
		out, err := p.try("go", "run", ".")
		require.NoError(t, err, advice)
		assert.Contains(t, out, "wharf_connections_open")
	}
	required, _ := repo.requiredByMetrics()
	require.Equal(t, required, p.run("go", "list", "-m", "-f", "{{.Version}}", wharf))
	works(repo.advice())
	p.run("go", "get", wharf+"/reactor@latest")
	works("with the latest library")
}

func buildElsewhere(t *testing.T, user shell) {
	p := user.project(t, "server")
	p.run("go", "get", wharf+"/reactor@latest")
	for _, system := range []string{"darwin", "windows"} {
		p.with("GOOS="+system, "GOARCH=amd64").run("go", "build", ".")
	}
}
