package bench

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestOnlyTheGreetingOfVersion1IsTaken(t *testing.T) {
	for theirs, want := range map[string]string{"weft bench 1": "<nil>", "weft bench 12": `version "12"`, "weftcopy": "not weft bench"} {
		if err := checkGreeting([]byte(theirs)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v", theirs, err)
		}
	}
}

func TestANoteOfVersion1IsRead(t *testing.T) {
	const text = `{"case":{"op":"send","mode":"rate","size":64,"memory":"heap","verify":true,"wait":true,"connections":2},` +
		`"region":"aGk=","port":7,"received":8,"error":"why","of_a_later_weft":[]}`
	want := note{
		Case:   Case{Op: "send", Mode: "rate", Size: 64, Memory: "heap", Verify: true, Wait: true, Connections: 2},
		Region: []byte("hi"), Port: 7, Received: 8, Error: "why",
	}
	var got note
	if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
