module github.com/weft-rdma/weft

go 1.26.0
