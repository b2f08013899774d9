package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// stage is what the controller runs on: a cluster with the CRD and a namespace,
// and a folder.
type stage struct {
	keep bool

	cluster        *rest.Config
	client         client.Client
	namespace, dir string
	undo           []func(context.Context) error
}

func (s *stage) set(ctx context.Context, kubeconfig string) (err error) {
	if s.dir, err = os.MkdirTemp("", "notes-"); err != nil {
		return err
	}
	s.undo = append(s.undo, func(context.Context) error { return os.RemoveAll(s.dir) })
	if err := s.connect(kubeconfig); err != nil {
		return err
	}
	if err := s.installCRD(ctx); err != nil {
		return fmt.Errorf("install the CRD: %w", err)
	}
	namespace := &corev1.Namespace{}
	namespace.GenerateName = "ctrlkit-quickstart-"
	if err := s.client.Create(ctx, namespace); err != nil {
		return fmt.Errorf("create a namespace: %w", err)
	}
	s.namespace = namespace.Name
	fmt.Println("Namespace:", s.namespace)
	s.undoInCluster(func(ctx context.Context) error {
		// After Ctrl-C the Note still has its finalizer, and no controller.
		_, err := ctrlkit.Release(ctx, s.client, &Note{}, noteConfig.Finalizer, client.InNamespace(s.namespace))
		return errors.Join(err, s.client.DeleteAllOf(ctx, &Note{}, client.InNamespace(s.namespace)), s.client.Delete(ctx, namespace))
	})
	return nil
}

func (s *stage) connect(kubeconfig string) (err error) {
	if kubeconfig == "" {
		memory, err := memcluster.New(memcluster.Options{})
		if err != nil {
			return err
		}
		s.undo = append(s.undo, func(context.Context) error { memory.Close(); return nil })
		s.cluster = memory.Config()
		fmt.Println("Running on an in-memory cluster. For a real one, give -kubeconfig or run `make demo`.")
	} else {
		if s.cluster, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
			return fmt.Errorf("read -kubeconfig: %w", err)
		}
		fmt.Println("Running on", s.cluster.Host)
	}
	scheme, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, apiextensionsv1.AddToScheme, addNotes)
	if err := builder.AddToScheme(scheme); err != nil {
		return err
	}
	impatient := rest.CopyConfig(s.cluster)
	impatient.Timeout = 10 * time.Second
	s.client, err = client.New(impatient, client.Options{Scheme: scheme})
	return err
}

func (s *stage) installCRD(ctx context.Context) error {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := yaml.UnmarshalStrict(noteCRD, crd); err != nil {
		return err
	}
	if err := s.client.Create(ctx, crd); err == nil {
		s.undoInCluster(func(ctx context.Context) error {
			// Deleting a CRD deletes its objects, and another run may have made some.
			var notes NoteList
			if err := s.client.List(ctx, &notes); err != nil || len(notes.Items) > 0 {
				return err
			}
			return s.client.Delete(ctx, crd)
		})
	} else if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		err := s.client.List(ctx, &NoteList{}, client.Limit(1))
		if apierrors.IsForbidden(err) {
			return false, err
		}
		return err == nil, nil
	})
}

func (s *stage) undoInCluster(undo func(context.Context) error) {
	if !s.keep {
		s.undo = append(s.undo, undo)
	}
}

func (s *stage) clear(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo(ctx))
	}
	return err
}
