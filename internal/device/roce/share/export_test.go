package share

var LightBeacon = lightBeacon
