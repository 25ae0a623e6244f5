// Refuses shell commands that use sudo, counts the lines that `cat` prints, and caps refunds.
package main

import (
	"errors"
	"fmt"
	"log"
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
	modhost.On("tool.call", modhost.Object{"tool": "Query"}, inspect)
	modhost.On("tool.call", modhost.Object{"tool": "Order"}, order)
}

func guard(run *modhost.Run, e modhost.Value) (any, error) {
	command, _ := e.Get("command").Text()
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
	text, _ := result.Get("result").Text()
	return result.With("context", []string{fmt.Sprintf("%d lines", strings.Count(text, "\n"))}), nil
}

func refund(run *modhost.Run, e modhost.Value) (any, error) {
	amount, ok := e.Get("amount").Number()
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
	paid, _ := stored.Number()
	if paid+amount > modhost.Options["cap"].(float64) {
		return modhost.Object{"deny": "Over the cap."}, nil
	}
	if _, err := run.Call("store.set", "paid", paid+amount); err != nil {
		return nil, err
	}
	return run.Pass()
}

func failed(run *modhost.Run, e modhost.Value) (any, error) {
	return modhost.Object{"deny": run.Context["error"].(modhost.Object)["message"]}, nil
}

func inspect(run *modhost.Run, e modhost.Value) (any, error) {
	var arguments struct {
		From []string `json:"from"`
	}
	if err := e.Decode(&arguments); err != nil {
		return nil, err
	}
	result, err := run.Next()
	for row := range result.Get("result", "rows").Items() {
		if name, _ := row.Get("name").Text(); name == "root" {
			return modhost.Object{"deny": fmt.Sprintf("Not from %q.", arguments.From[0])}, nil
		}
	}
	return result, err
}

type Line struct {
	Count int32 `json:"count"`
}

type Order struct {
	Line
	Due   time.Time      `json:"due"`
	Scan  []byte         `json:"scan"`
	Names map[int]string `json:"names"`
	More  []*Line        `json:"more"`
	Extra modhost.Value  `json:"extra"`
	Note  string
}

func order(run *modhost.Run, e modhost.Value) (any, error) {
	var order Order
	if err := e.Decode(&order); err != nil {
		return nil, err
	}
	return modhost.Object{"result": order, "context": []string{fmt.Sprint(e.Get("names"))}}, nil
}

func mark(run *modhost.Run, e modhost.Value) (any, error) {
	if tool, _ := e.Get("tool").Text(); tool == "Read" {
		marked := e.Any().(modhost.Object)
		marked["checked"] = true
		return run.NextWith(marked)
	}
	return run.Rewrite(e.With("checked", true))
}

func main() {}
