package share

var Publish, LookUp, ErrLit = publish, lookUp, errLit
