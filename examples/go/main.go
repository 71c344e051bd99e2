// A workflow that deploys through Slipway's Nexus endpoint, reads an output, and tears down.
//
// With TEMPORAL_ADDRESS and your own TEMPORAL_NAMESPACE set, and slipway and npx on the PATH:
//
//	go generate && go run . ENDPOINT STACK IMAGE
package main

//go:generate sh -c "slipway schema types > schema.json"
//go:generate npx --yes quicktype@26.0.0 --quiet --src-lang schema --omit-empty --top-level Slipway --out slipway.go schema.json

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

type object = map[string]any

func manifests(name, image string) []any {
	meta := object{"name": name, "labels": object{"app": name}}
	return []any{
		object{"apiVersion": "v1", "kind": "Service", "metadata": meta,
			"spec": object{"selector": meta["labels"], "ports": []object{{"port": 80}}}},
		object{"apiVersion": "v1", "kind": "Pod", "metadata": meta,
			"spec": object{"containers": []object{{"name": "main", "image": image}}}},
	}
}

// Preview returns the address that the stack had, or why it was not ready.
func Preview(ctx workflow.Context, endpoint, stack, image string) (verdict string, err error) {
	slipway := workflow.NewNexusClient(endpoint, "slipway")
	options := workflow.NexusOperationOptions{}
	// A deploy that fails or is cancelled leaves its objects too.
	defer func() {
		ctx, _ := workflow.NewDisconnectedContext(ctx)
		teardown := slipway.ExecuteOperation(ctx, "Teardown", TeardownInput{Stack: stack}, options)
		err = errors.Join(err, teardown.Get(ctx, nil))
	}()

	service := "Service/" + stack
	input := DeployInput{
		Stack:   stack,
		Source:  Source{Documents: manifests(stack, image)},
		Outputs: map[string]OutputField{"ip": {Object: &ObjectReference{String: &service}, Path: "spec.clusterIP"}},
	}
	var report Report
	err = slipway.ExecuteOperation(ctx, "Deploy", input, options).Get(ctx, &report)
	var failure *temporal.ApplicationError
	if errors.As(err, &failure) && failure.Type() == string(NotReady) && failure.Details(&report) == nil {
		return fmt.Sprintf("not ready: %v", report.Error.Evidence), nil
	}
	return fmt.Sprintf("ready at %v", report.Outputs["ip"]), err
}

func run(endpoint, stack, image string) error {
	connection, err := client.Dial(envconfig.MustLoadDefaultClientOptions())
	if err != nil {
		return err
	}
	defer connection.Close()
	own := worker.New(connection, "previews-go", worker.Options{})
	own.RegisterWorkflow(Preview)
	if err := own.Start(); err != nil {
		return err
	}
	defer own.Stop()
	ctx, options := context.Background(), client.StartWorkflowOptions{TaskQueue: "previews-go"}
	started, err := connection.ExecuteWorkflow(ctx, options, Preview, endpoint, stack, image)
	if err != nil {
		return err
	}
	var verdict string
	err = started.Get(ctx, &verdict)
	fmt.Println(verdict)
	return err
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("give ENDPOINT STACK IMAGE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}
