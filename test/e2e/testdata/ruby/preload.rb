# frozen_string_literal: true

# Stands for an agent that the pod loads with RUBYOPT.
puts "the pod's own option works"
