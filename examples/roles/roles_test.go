// Package roles_test shows that the examples' trials hold them to their roles, and that no role has a rule to spare.
package roles_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// Each rule of the examples' roles is on a line of its own.
var rule = regexp.MustCompile(`^\s*- \{apiGroups: .*?resources: \[([^\],]+)`)

func TestATrialMissesAnyRuleThatIsTakenOut(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the tests of five examples")
	}
	for _, example := range []struct{ dir, role, trial string }{
		{"tutorial", "role.yaml", "TestEverySiteHasOneAddressWhateverFails"},
		{"cloud", "role.yaml", "TestNoFaultDoublesOrLeaksAResource"},
		{"platform", "role.yaml", "TestItSurvivesEveryFault"},
		{"tenant", "deploy/role.yaml", "TestItSurvivesEveryFault"},
		{"database", "deploy/operator.yaml", "TestTheRoleAllowsAllThatALeaderDoes"},
	} {
		t.Run(example.dir, func(t *testing.T) {
			source, dir := filepath.Join("..", example.dir), t.TempDir()
			expect.NoError(t, os.CopyFS(dir, os.DirFS(source)))
			program := filepath.Join(dir, "trial.test")
			if out, err := exec.CommandContext(t.Context(), "go", "test", "-C", source, "-vet=off", "-c", "-o", program).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			// under runs the trial in the copy of the example, with these lines as its role.
			under := func(lines []string, faults string) (output string, passed bool) {
				expect.NoError(t, os.WriteFile(filepath.Join(dir, example.role), []byte(strings.Join(lines, "")), 0o600))
				cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.failfast", "-test.run=^"+example.trial+"$/"+faults)
				cmd.Dir = dir
				out, err := cmd.CombinedOutput()
				return string(out), err == nil
			}
			text, err := os.ReadFile(filepath.Join(source, example.role))
			expect.NoError(t, err)
			lines := slices.Collect(strings.Lines(string(text)))

			// A refused write is the fault after which an operator records a warning.
			const refusals, advice = "^(clean-run|step1_refused)", "as on OpenShift"
			if output, passed := under(lines, refusals); !passed || strings.Contains(output, advice) {
				t.Fatalf("with the whole role:\n%s", output)
			}
			rules := 0
			for i, line := range lines {
				match := rule.FindStringSubmatch(line)
				if match == nil {
					continue
				}
				rules++
				output, passed := under(slices.Delete(slices.Clone(lines), i, i+1), refusals)
				_, missing, _ := strings.Cut(output, "or, with kubebuilder:")
				if strings.HasSuffix(match[1], "/finalizers") { // only some clusters ask for it, so it fails this test and not the trial
					_, missing, _ = strings.Cut(output, advice)
				} else if passed {
					missing = ""
				}
				// What a rule to escalate saves is missed as the rights that a role grants.
				if strings.Contains(line, "escalate") && missing != "" && strings.Contains(output, "/"+match[1]+"/") {
					continue
				}
				if !regexp.MustCompile(`resources=\S*` + match[1]).MatchString(missing) {
					t.Errorf("this rule was not missed: %s%s", line, output)
				}
			}
			if want := strings.Count(string(text), "verbs:"); rules != want {
				t.Errorf("%d of %d rules were taken out; write each on one line", rules, want)
			}
		})
	}
}
