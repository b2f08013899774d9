package object

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AnnotateCommand returns the command that sets an annotation, for a message that people will paste into a shell.
func AnnotateCommand(kind schema.GroupKind, key client.ObjectKey, annotation, value string) string {
	command := fmt.Sprintf("kubectl annotate --overwrite %s %s %s=%s", strings.ToLower(kind.String()), ShellWord(key.Name), annotation, ShellWord(value))
	if key.Namespace != "" {
		command += " -n " + key.Namespace
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

// ShellWord quotes a name. Some kinds allow nearly any character in one.
func ShellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
