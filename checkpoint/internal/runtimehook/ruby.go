package runtimehook

func (s *Setup) addRuby() {}
