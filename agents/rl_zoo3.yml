# python -m rl_zoo3.train --algo ppo --env CathTrack-Phantom-v0 --gym-packages cathgym --conf-file THIS_FILE
CathTrack-Phantom-v0: &phantom
  env_kwargs: {observation: noisy, engine: rod, randomise: true}
  policy: MlpPolicy
  n_envs: 32
  n_timesteps: 1500000
  n_steps: 256
  batch_size: 1024
  n_epochs: 5
  gamma: 0.98
  gae_lambda: 0.9
  ent_coef: 0.003
  learning_rate: lin_0.001
  policy_kwargs: "dict(net_arch=[128, 128], activation_fn=nn.ReLU, log_std_init=-0.4)"

CathTrack-Arch-v0:
  <<: *phantom
  env_kwargs: {observation: noisy, randomise: true, roadmap: true}
  n_timesteps: 2000000
