package main

import (
	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/tool/bench"
	"github.com/weft-rdma/weft/internal/tool/cluster"
	"github.com/weft-rdma/weft/verbs"
)

// This is the JSON that commands write, besides a buildInfo. Scripts depend on it, so api/commands.txt has each key.

// devicesJSON is what weft info prints.
type devicesJSON struct {
	Devices []deviceJSON `json:"devices"`
}

type deviceJSON struct {
	URL       string `json:"url"`
	Interface string `json:"interface"`
	Usable    bool   `json:"usable"`
	Error     string `json:"error"`
	verbs.Attributes
	Capabilities []string `json:"capabilities"`
}

// offersJSON is what it prints for hints.
type offersJSON struct {
	Found   []offerJSON      `json:"found"`
	Refused []fabric.Refusal `json:"refused"`
}

type offerJSON struct {
	fabric.Info
	Native   []string `json:"native"`
	Emulated []string `json:"emulated"`
}

// resultJSON is what weft bench prints.
type resultJSON struct {
	Device string `json:"device"`
	bench.Result
}

// nodesJSON is the summary of weft lab.
type nodesJSON struct {
	Nodes []cluster.Outcome `json:"nodes"`
}

// eventJSON, connectionJSON and summaryJSON are the lines of weft trace.
type eventJSON struct {
	Kind    string `json:"kind"`
	Time    int64  `json:"time_ns"`
	Took    int64  `json:"took_ns"`
	Packet  int    `json:"packet"`
	Conn    int    `json:"conn"`
	Side    string `json:"side"`
	From    string `json:"from"`
	To      string `json:"to"`
	Size    int64  `json:"size"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

type connectionJSON struct {
	Kind        string `json:"kind"`
	Conn        int    `json:"conn"`
	Transport   string `json:"transport"`
	A           string `json:"a"`
	B           string `json:"b"`
	Operations  int64  `json:"operations"`
	Bytes       int64  `json:"bytes"`
	Retransmits int64  `json:"retransmits"`
	Failed      bool   `json:"failed"`
	Fate        string `json:"fate"`
}

type summaryJSON struct {
	Kind        string               `json:"kind"`
	Start       string               `json:"start"`
	Duration    int64                `json:"duration_ns"`
	Packets     int                  `json:"packets"`
	Complete    bool                 `json:"complete"`
	Connections int                  `json:"connections"`
	Failed      int                  `json:"failed"`
	Totals      map[string]totalJSON `json:"totals"`
	Warnings    []string             `json:"warnings"`
}

type totalJSON struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

// versionJSON is what weft version prints.
type versionJSON struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	OS      string `json:"os"`
	Arch    string `json:"arch"`
}
