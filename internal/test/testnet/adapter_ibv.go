//go:build adapter

package testnet

import _ "github.com/weft-rdma/weft/ibv" // which would make every other test a dynamic executable
