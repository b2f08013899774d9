package controlplane

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// NotFoundError reports that a program of the control plane is not installed.
type NotFoundError struct {
	Program string
	Where   string // the places that were searched
}

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("%s is not in %s: install it with setup-envtest and set KUBEBUILDER_ASSETS "+
		"to the folder that it prints (in the ctrlkit repository, run `make test`)", e.Program, e.Where)
}

// Binaries holds the paths of the programs. ControllerManager and Kubectl are
// empty where they are not installed.
type Binaries struct {
	APIServer, Etcd, ControllerManager, Kubectl string
}

// Find looks in $KUBEBUILDER_ASSETS if that is set, else in the nearest
// .cache/controlplane/bin at or above the working directory, else in $PATH.
// It never mixes places, since their versions may differ. Without
// kube-apiserver or etcd it returns a *NotFoundError.
func Find() (Binaries, error) {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	where := "KUBEBUILDER_ASSETS (" + dir + ")"
	if dir == "" {
		dir = nearestCache()
		where = dir
	}
	if dir == "" {
		where = "KUBEBUILDER_ASSETS, .cache/controlplane/bin or PATH"
	}
	found := Binaries{
		APIServer:         lookIn(dir, "kube-apiserver"),
		Etcd:              lookIn(dir, "etcd"),
		ControllerManager: lookIn(dir, "kube-controller-manager"),
		Kubectl:           lookIn(dir, "kubectl"),
	}
	switch {
	case found.APIServer == "":
		return Binaries{}, &NotFoundError{Program: "kube-apiserver", Where: where}
	case found.Etcd == "":
		return Binaries{}, &NotFoundError{Program: "etcd", Where: where}
	}
	return found, nil
}

// lookIn returns the absolute path of program in dir, or in $PATH if dir is empty.
func lookIn(dir, program string) string {
	if dir != "" {
		abs, err := filepath.Abs(filepath.Join(dir, program))
		if err != nil {
			return ""
		}
		program = abs
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return ""
	}
	return path
}

func nearestCache() string {
	dir, err := os.Getwd()
	if err != nil {
		return ""
	}
	for {
		cache := filepath.Join(dir, ".cache", "controlplane", "bin")
		if lookIn(cache, "kube-apiserver") != "" {
			return cache
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return ""
		}
		dir = parent
	}
}
