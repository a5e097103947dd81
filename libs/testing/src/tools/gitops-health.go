// Asks the code of Argo CD and Flux how healthy some objects are. It reads one JSON request from stdin.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"

	"github.com/argoproj/argo-cd/v3/util/lua"
	"github.com/argoproj/gitops-engine/pkg/health"
	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/fluxcd/pkg/runtime/cel"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type request struct {
	// The data of the ConfigMap argocd-cm.
	ArgoConfig       map[string]string
	HealthCheckExprs []kustomize.CustomHealthCheck
	Objects          []*unstructured.Unstructured
}

// A verdict is a status, or "error: " and the cause.
type verdicts struct {
	Argo        string `json:"argo"`
	ArgoMessage string `json:"argoMessage"`
	Flux        string `json:"flux"`
	Kstatus     string `json:"kstatus"`
}

func main() {
	var input request
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		log.Fatal(err)
	}
	output := make([]verdicts, len(input.Objects))
	for i, object := range input.Objects {
		output[i].Argo, output[i].ArgoMessage = askArgo(input.ArgoConfig, object)
		output[i].Flux = askFlux(input.HealthCheckExprs, object)
		output[i].Kstatus = verdictOf(status.Compute(object))
	}
	if err := json.NewEncoder(os.Stdout).Encode(output); err != nil {
		log.Fatal(err)
	}
}

func askArgo(config map[string]string, object *unstructured.Unstructured) (string, string) {
	overrides := lua.ResourceHealthOverrides{}
	for key, script := range config {
		if groupKind, ok := strings.CutPrefix(key, "resource.customizations.health."); ok {
			name := strings.Replace(groupKind, "_", "/", 1)
			override := overrides[name]
			override.HealthLua = script
			overrides[name] = override
		}
	}
	result, err := health.GetResourceHealth(object, overrides)
	if err != nil {
		return "error: " + err.Error(), ""
	}
	if result == nil {
		return "error: no health check", ""
	}
	return string(result.Status), result.Message
}

func askFlux(checks []kustomize.CustomHealthCheck, object *unstructured.Unstructured) string {
	for _, check := range checks {
		if check.APIVersion != object.GetAPIVersion() || check.Kind != object.GetKind() {
			continue
		}
		evaluator, err := cel.NewStatusEvaluator(&check.HealthCheckExpressions)
		if err != nil {
			return verdictOf(nil, err)
		}
		return verdictOf(evaluator.Evaluate(context.Background(), object))
	}
	return "error: no health check"
}

func verdictOf(result *status.Result, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return string(result.Status)
}
