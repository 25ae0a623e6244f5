// Refuses shell commands that use sudo, counts the lines that `cat` prints, and caps refunds.
package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"hooks/modhost"
)

var (
	sudo    = regexp.MustCompile(`\bsudo\b`)
	refunds sync.Mutex
)

func init() {
	modhost.On("tool.call", modhost.Object{"tool": "Bash"}, guard)
	modhost.On("tool.call", modhost.Object{"tool": "Refund"}, refund).Catch(failed)
	modhost.On("tool.call", modhost.Object{"tool": []string{"Read", "Write"}}, mark)
}

func guard(run *modhost.Run, e modhost.Object) (modhost.Object, error) {
	command := e["command"].(string)
	if command == "" {
		panic("a command is needed")
	}
	if sudo.MatchString(command) {
		log.SetFlags(0)
		log.Printf("refused: %s", command)
		return modhost.Object{"deny": "Run it without sudo."}, nil
	}
	if !strings.HasPrefix(command, "cat ") {
		return run.Pass()
	}
	result, err := run.Next()
	if err != nil {
		return nil, err
	}
	text, _ := result["result"].(string)
	result["context"] = []string{fmt.Sprintf("%d lines", strings.Count(text, "\n"))}
	return result, nil
}

func refund(run *modhost.Run, e modhost.Object) (modhost.Object, error) {
	amount, ok := e["amount"].(float64)
	if !ok {
		return nil, errors.New("the amount is no number")
	}
	refunds.Lock()
	defer refunds.Unlock()
	time.Sleep(time.Millisecond)
	stored, err := run.Call("store.get", "paid")
	if err != nil {
		return nil, err
	}
	paid, _ := stored.(float64)
	if paid+amount > modhost.Options["cap"].(float64) {
		return modhost.Object{"deny": "Over the cap."}, nil
	}
	if _, err := run.Call("store.set", "paid", paid+amount); err != nil {
		return nil, err
	}
	return run.Pass()
}

func failed(run *modhost.Run, e modhost.Object) (modhost.Object, error) {
	return modhost.Object{"deny": run.Context["error"].(modhost.Object)["message"]}, nil
}

func mark(run *modhost.Run, e modhost.Object) (modhost.Object, error) {
	marked := maps.Clone(e)
	marked["checked"] = true
	if e["tool"] == "Read" {
		return run.NextWith(marked)
	}
	return run.Rewrite(marked)
}

func main() {}
